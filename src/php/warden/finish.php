<?php
// php-cgi lacks php-fpm's fastcgi_finish_request(). This one tells the gateway, on the error stream, that the
// reply ends here. The gateway drops what follows, and keeps the worker until the script has ended.

if (PHP_SAPI !== 'cli' && !function_exists('fastcgi_finish_request')) {
    function fastcgi_finish_request(): bool
    {
        static $is_finished = false;
        if ($is_finished) {
            return false;
        }
        $is_finished = true;
        while (ob_get_level() > 0 && @ob_end_flush()) {
        }
        if (ob_get_level() > 0) {
            // This buffer, such as zlib.output_compression's, gives up the rest of the reply only as the script ends.
            ob_start(static fn () => '', 4096);
            return true;
        }
        // Each flush ends a record, so the signal has one to itself.
        flush();
        error_log('@SIGNAL@', 4);
        if (!headers_sent()) {
            // Only output sends the headers.
            echo "\n";
        }
        flush();
        return true;
    }
}
