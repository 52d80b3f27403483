<?php
// The worker's side of RoadRunner's protocol. Whatever RoadRunner's own library or a PSR-7 request would reject ends
// the process here too, so that a test fails if the gateway ever sends it.
//
//     $worker = new Beacongate\Test\Worker();
//     while ($request = $worker->next()) {
//         $worker->reply(200, ['Content-Type' => ['text/plain']], 'Hello');
//     }

declare(strict_types=1);

namespace Beacongate\Test;

final class Worker
{
    private const CONTROL = 0x01, JSON = 0x08, ERROR = 0x40;
    private const MORE = 1, STOP = 2, PING = 4, PONG = 8;

    public function __construct()
    {
        self::check(getenv('RR_MODE') === 'http' && getenv('RR_RELAY') === 'pipes', 'RR_MODE or RR_RELAY');
        self::check((fstat(STDIN)['mode'] & 0170000) === 0010000, 'stdin, which is not a pipe');
        // What the app prints goes to the log.
        ob_start(function (string $text): string {
            fwrite(STDERR, $text);
            return '';
        }, 1);
    }

    /**
     * The next request, or null when the worker is to exit. It has the context's `remoteAddr`, `protocol`, `method`,
     * `uri`, `rawQuery`, `parsed`, `headers`, `cookies`, `uploads` and `attributes`, and also `query` (an array),
     * `body` (the bytes) and `fields` (an array if `parsed`, or else null).
     */
    public function next(): ?array
    {
        while (true) {
            [$flags, $stream, $options, $payload] = $this->receive();
            if ($stream & (self::STOP | self::PONG)) {
                continue;
            }
            if (!($flags & self::CONTROL)) {
                self::check(count($options) === 1 && $options[0] <= strlen($payload), 'options');
                return self::request(self::decode(substr($payload, 0, $options[0])), substr($payload, $options[0]));
            }
            $order = self::decode($payload);
            if (!empty($order['stop'])) {
                return null;
            }
            self::check(!empty($order['pid']), 'control frame');
            $this->send(self::CONTROL, 0, [], json_encode(['pid' => getmypid()]));
        }
    }

    /** With `$more`, this is an interim reply or the start of a stream. */
    public function reply(int $status, array $headers, string $body, bool $more = false): void
    {
        $context = json_encode(['status' => $status, 'headers' => $headers], JSON_INVALID_UTF8_SUBSTITUTE);
        $this->part($body, $more, $context);
    }

    /** Continues a stream, or ends it. */
    public function part(string $body, bool $more = true, string $context = ''): void
    {
        $this->send(0, $more ? self::MORE : 0, [strlen($context)], $context . $body);
    }

    /** Sends each part as it comes. Returns false if the gateway stopped the stream. */
    public function stream(int $status, array $headers, iterable $parts): bool
    {
        $this->reply($status, $headers, '', true);
        $isStopped = false;
        foreach ($parts as $part) {
            if ($isStopped = $this->isStopped()) {
                break;
            }
            $this->part($part);
        }
        $this->part('', false);
        return !$isStopped;
    }

    /** During a stream: whether the gateway has just asked for its end. */
    public function isStopped(): bool
    {
        [$read, $none] = [[STDIN], null];
        return stream_select($read, $none, $none, 0) > 0 && $this->receive()[1] === self::STOP;
    }

    /** During a stream: waits for the gateway's pong. */
    public function ping(): void
    {
        $this->send(0, self::MORE | self::PING, [0], '');
        self::check($this->receive()[1] === self::PONG, 'answer to a ping');
    }

    public function error(string $text): void
    {
        $this->send(self::ERROR, 0, [], $text);
    }

    /** Asks to be replaced. In place of a reply, it says that the request was not served. */
    public function stop(): void
    {
        $this->part('', false, '{"stop":true}');
    }

    private static function request(array $context, string $body): array
    {
        foreach (['remoteAddr', 'protocol', 'method', 'uri', 'rawQuery'] as $key) {
            self::check(is_string($context[$key] ?? null), $key);
        }
        self::check(is_bool($context['parsed'] ?? null), 'parsed');
        self::check(filter_var($context['remoteAddr'], FILTER_VALIDATE_IP) !== false, 'remoteAddr');
        $uri = parse_url($context['uri']);
        self::check(isset($uri['scheme'], $uri['host']) && $uri['host'] !== '', 'uri');
        $context += ['headers' => [], 'cookies' => [], 'uploads' => [], 'attributes' => []];
        foreach ($context['headers'] as $name => $values) {
            self::check(is_string($name) && preg_match('/^[!#$%&\'*+.^_`|~0-9A-Za-z-]+$/D', $name), 'header name');
            self::check(is_array($values) && $values !== [], 'header');
            self::check(!preg_grep('/^[ \t\x21-\x7e\x80-\xff]*$/D', $values, PREG_GREP_INVERT), 'header value');
        }
        self::checkUploads($context['uploads']);
        set_error_handler(fn (int $level, string $text) => self::check(false, "query: $text"));
        // Frameworks turn this off, and only then does PHP warn of deep nesting.
        $display = ini_set('display_errors', '0');
        parse_str($context['rawQuery'], $query);
        ini_set('display_errors', $display);
        restore_error_handler();
        return $context + ['query' => $query, 'body' => $body, 'fields' => $context['parsed'] ? self::decode($body) : null];
    }

    /** As in RoadRunner's library, whatever has a `name` is taken for a file. */
    private static function checkUploads(array $tree): void
    {
        foreach ($tree as $node) {
            self::check(is_array($node), 'uploads');
            if (!isset($node['name'])) {
                self::checkUploads($node);
                continue;
            }
            self::check(is_string($node['name']) && is_string($node['mime'] ?? null), 'upload');
            self::check(is_int($node['size'] ?? null) && is_int($node['error'] ?? null), 'upload');
            self::check($node['error'] !== UPLOAD_ERR_OK || is_readable($node['tmpName']), 'upload file');
        }
    }

    /** The flags, the stream flags, the options and the payload. */
    private function receive(): array
    {
        $header = $this->read(12);
        $field = unpack('Cfirst/Cflags/Vlength/Vcrc/Cstream/Czero', $header);
        self::check($field['first'] >> 4 === 1 && $field['zero'] === 0, 'version');
        self::check($field['crc'] === crc32(substr($header, 0, 6)), 'CRC');
        $options = array_values(unpack('V*', $this->read((($field['first'] & 15) - 3) * 4)));
        return [$field['flags'], $field['stream'], $options, $this->read($field['length'])];
    }

    private function read(int $length): string
    {
        $bytes = $length > 0 ? stream_get_contents(STDIN, $length) : '';
        self::check(strlen($bytes) === $length, 'end of input');
        return $bytes;
    }

    private function send(int $flags, int $stream, array $options, string $payload): void
    {
        $start = pack('CCV', 0x13 + count($options), $flags, strlen($payload));
        fwrite(STDOUT, $start . pack('VCCV*', crc32($start), $stream, 0, ...$options) . $payload);
    }

    private static function decode(string $json): array
    {
        return json_decode($json, true, 512, JSON_THROW_ON_ERROR);
    }

    private static function check(bool $holds, string $what): void
    {
        if (!$holds) {
            fwrite(STDERR, "the strict worker rejects the gateway's $what\n");
            exit(70);
        }
    }
}
