<?php
// A small app on Debian's Laravel, with the middleware and the providers that a new one has.

use Illuminate\Contracts;
use Illuminate\Foundation;
use Illuminate\Http\Request;
use Illuminate\Support\Facades\Route;

require_once 'Illuminate/autoload.php';

class Kernel extends Foundation\Http\Kernel
{
    protected $middleware = [
        Foundation\Http\Middleware\TrimStrings::class,
        Foundation\Http\Middleware\ConvertEmptyStringsToNull::class,
    ];
    protected $middlewareGroups = [
        'web' => [
            Illuminate\Cookie\Middleware\EncryptCookies::class,
            Illuminate\Cookie\Middleware\AddQueuedCookiesToResponse::class,
            Illuminate\Session\Middleware\StartSession::class,
        ],
    ];
}

class Routes extends Illuminate\Support\ServiceProvider
{
    public function boot(): void
    {
        Route::get('/hello/{name}', fn (string $name) => ['hello' => $name]);
        Route::any('/input', fn (Request $request) => [$request->method(), $request->fullUrl(), $request->input()]);
        Route::post('/upload', fn (Request $request) => array_map(self::store(...), $request->file('files')));
        Route::get('/stream', fn () => response()->stream(self::count(...), 200, ['Content-Type' => 'text/plain']));
        Route::get('/fail', fn () => throw new RuntimeException('as asked'));
        Route::middleware('web')->group(function () {
            Route::post('/login', function (Request $request) {
                $request->session()->put('user', $request->input('user'));
                return redirect('/me')->with('notice', 'Welcome');
            });
            Route::get('/me', fn (Request $request) => $request->session()->only(['user', 'notice']));
        });
    }

    private static function store(Illuminate\Http\UploadedFile $file): array
    {
        $facts = [$file->getClientOriginalName(), $file->getClientMimeType(), $file->getSize()];
        return [...$facts, md5_file($file->move(storage_path(), uniqid())->getPathname())];
    }

    private static function count(): void
    {
        for ($line = 1; $line <= 3; $line++) {
            echo "line $line\n";
            flush();
        }
    }
}

$app = new Foundation\Application(dirname(__DIR__));
$app->singleton(Contracts\Http\Kernel::class, Kernel::class);
$app->singleton(Contracts\Console\Kernel::class, Foundation\Console\Kernel::class);
$app->singleton(Contracts\Debug\ExceptionHandler::class, Foundation\Exceptions\Handler::class);
return $app;
