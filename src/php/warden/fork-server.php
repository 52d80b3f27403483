<?php
// One endless request, which forks a worker for each line from the warden. Forked workers share the OPcache.
// A worker returns from this script, and php-cgi then takes it for a process that has finished a request.

$warden = stream_socket_client('unix://' . __DIR__ . '/fork.sock');
stream_set_timeout($warden, -1);
while (($line = fgets($warden)) !== false || !feof($warden)) {
    if ($line === false) {
        continue;
    }
    $middle = pcntl_fork();
    if ($middle === 0) {
        $worker = pcntl_fork();
        if ($worker === 0) {
            return;
        }
        // The warden kills this process, which makes the worker its own child.
        fwrite($warden, getmypid() . " $worker\n");
        while (true) {
            sleep(60);
        }
    } elseif ($middle > 0) {
        pcntl_waitpid($middle, $status);
    } else {
        fwrite($warden, "-1 -1\n");
    }
}

// The warden has been killed, so it falls to this process to take the pool down.
if (function_exists('posix_kill')) {
    posix_kill(0, 9);
}
pcntl_exec('/bin/sh', ['-c', 'kill -9 0']);
