<?php
// Keeps the app booted. As in Octane, each request gets a copy of the app, so what it resolves is dropped with it.

use Illuminate\Container\Container;
use Illuminate\Http\Request;
use Illuminate\Support\Facades\Facade;
use Symfony\Component\HttpFoundation as Symfony;

require __DIR__ . '/../worker/Worker.php';

function uploads(array $tree): array
{
    $upload = fn (array $node) => isset($node['name'])
        ? new Illuminate\Http\UploadedFile($node['tmpName'], $node['name'], $node['mime'], $node['error'], test: true)
        : uploads($node);
    return array_map($upload, $tree);
}

function request_of(array $sent): Request
{
    $uri = parse_url($sent['uri']);
    $server = [
        'REQUEST_METHOD' => $sent['method'],
        'REQUEST_URI' => $uri['path'] . (isset($uri['query']) ? "?$uri[query]" : ''),
        'QUERY_STRING' => $sent['rawQuery'],
        'SERVER_PROTOCOL' => $sent['protocol'],
        'REMOTE_ADDR' => $sent['remoteAddr'],
    ];
    foreach ($sent['headers'] as $name => $values) {
        $server['HTTP_' . strtoupper(strtr($name, '-', '_'))] = implode(', ', $values);
    }
    $body = $sent['parsed'] ? '' : $sent['body'];
    $files = uploads($sent['uploads']);
    $request = new Symfony\Request($sent['query'], $sent['fields'] ?? [], [], $sent['cookies'], $files, $server, $body);
    return Request::createFromBase($request);
}

function send(Beacongate\Test\Worker $worker, Symfony\Response $response): void
{
    $headers = $response->headers->allPreserveCaseWithoutCookies();
    $headers += array_filter(['Set-Cookie' => array_map('strval', $response->headers->getCookies())]);
    if (!$response instanceof Symfony\StreamedResponse) {
        $worker->reply($response->getStatusCode(), $headers, $response->getContent());
        return;
    }
    $worker->reply($response->getStatusCode(), $headers, '', true);
    ob_start(fn (string $text) => (string) $worker->part($text), 1);
    $response->sendContent();
    ob_end_clean();
    $worker->part('', false);
}

$worker = new Beacongate\Test\Worker();
$booted = require __DIR__ . '/bootstrap/app.php';
$booted->instance('request', Request::create('/'));
$kernel = $booted->make(Illuminate\Contracts\Http\Kernel::class);
$kernel->bootstrap();
$booted->loadDeferredProviders();
array_map($booted->make(...), ['encrypter', 'files', 'log']);
Request::enableHttpMethodParameterOverride();

while ($sent = $worker->next()) {
    $app = clone $booted;
    $app->instance('app', $app);
    $app->instance(Container::class, $app);
    Container::setInstance($app);
    Facade::clearResolvedInstances();
    Facade::setFacadeApplication($app);
    $kernel->setApplication($app);
    $app['router']->setContainer($app);
    foreach ($app['router']->getRoutes() as $route) {
        $route->setContainer($app);
    }
    $request = request_of($sent);
    $response = $kernel->handle($request);
    send($worker, $response);
    $kernel->terminate($request, $response);
    $app->flush();
}
