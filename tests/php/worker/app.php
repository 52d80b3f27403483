<?php
// The app behind the tests of resident workers. The path chooses what it does. `mark` and `gate` are the harness's.

function count_up(int $last): Generator
{
    for ($number = 1; $number <= $last; $number++) {
        yield "$number,";
        usleep(2000);
    }
}

function fail(string $how): void
{
    match ($how) {
        'exception' => throw new RuntimeException('a planned exception'),
        'fatal' => [ini_set('memory_limit', '8M'), str_repeat('x', 64 << 20)],
        'exit' => exit(3),
        'stray' => fwrite(STDOUT, 'some stray output'),
    };
}

function with_digests(array $tree): array
{
    return isset($tree['tmpName']) ? $tree + ['md5' => md5_file($tree['tmpName'])] : array_map('with_digests', $tree);
}

function facts(array $tree): array
{
    return isset($tree['tmpName']) ? [$tree['name'], $tree['mime'], $tree['size'], $tree['error']] : array_map('facts', $tree);
}

$worker = new Beacongate\Test\Worker();
$served = 0;
while ($request = $worker->next()) {
    $served++;
    $query = $request['query'];
    $say = fn (mixed $body) => $worker->reply(200, [], is_array($body) ? json_encode($body) : (string) $body);
    try {
        switch (parse_url($request['uri'], PHP_URL_PATH)) {
            case '/pid.php':
                $say(getmypid());
                break;
            case '/hold.php':
                gate($request['rawQuery']);
                $say(getmypid());
                break;
            case '/form.php':
                $say([serialize($request['fields']), serialize(facts($request['uploads']))]);
                break;
            case '/served':
                $say($served);
                break;
            case '/settings':
                $names = ['user_agent', 'error_reporting', 'disable_functions'];
                $say(['env' => getenv(), 'folder' => getcwd(), 'ini' => array_map('ini_get', $names)]);
                break;
            case '/up':
                $worker->reply(file_exists('broken') ? 500 : 200, [], '');
                break;
            case '/mirror':
                $worker->reply(200, [], $request['body']);
                break;
            case '/headers':
                $worker->reply(103, ['Link' => ['</a.css>']], '', true);
                $headers = ['Set-Cookie' => ['a=1', 'b=2'], 'X-Bare' => "a\r\nX-Split: b", 'X-Number' => 7];
                $worker->reply(201, $headers + ['Content-Length' => ['99']], 'made');
                break;
            case '/stream':
                $worker->reply(200, [], 'first,', true);
                $worker->ping();
                gate('streaming');
                isset($query['fail']) && fail($query['fail']);
                $worker->reply(200, [], 'last');
                break;
            case '/endless':
                $worker->stream(200, [], count_up(30000)) || mark('stopped');
                break;
            case '/deaf':
                $worker->reply(200, [], '', true);
                foreach (count_up(60000) as $part) {
                    $worker->part($part);
                }
                break;
            case '/fail':
                isset($query['fiber']) ? (new Fiber('fail'))->start($query['how']) : fail($query['how']);
                $say('survived');
                break;
            case '/error-and-stop':
                $worker->error('a last error');
                $worker->stop();
                break;
            case '/decline':
                $served > 1 || isset($query['always']) ? $worker->stop() : $say($request['body']);
                break;
            case '/twice':
                $say('first');
                gate('twice');
                $say('a secret');
                break;
            case '/work-on':
                $say(getmypid());
                gate('working');
                mark('done');
                break;
            case '/grow':
                $kept[] = str_repeat('x', $query['mib'] << 20);
                $say(getmypid());
                break;
            case '/daemon':
                $job = proc_open(['sleep', '100'], [], $pipes);
                isset($query['exit']) ? exit(1) : $say(getmypid());
                break;
            default:
                $say(['uploads' => with_digests($request['uploads']), 'pid' => getmypid()] + $request);
        }
    } catch (RuntimeException $error) {
        $worker->error($error->getMessage());
    }
}
mark('exited');
