<?php
// The front controller, which boots the app for each request.

$kernel = (require __DIR__ . '/../bootstrap/app.php')->make(Illuminate\Contracts\Http\Kernel::class);
$request = Illuminate\Http\Request::capture();
$kernel->terminate($request, $kernel->handle($request)->send());
