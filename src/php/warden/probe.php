<?php
// Says what this PHP can do, then waits in a known call, where the warden learns how to read a stack.

function beacongate_parked(): void
{
    fgets(fopen('php://stdin', 'r'));
}

try {
    $can_fork = is_object(FFI::cdef('int fork(void);'));
} catch (Throwable $error) {
    $can_fork = false;
}
foreach (['stream_socket_client', 'getmypid', 'sleep'] as $name) {
    $can_fork = $can_fork && function_exists($name);
}
$is_enabled = get_cfg_var('opcache.enable');
echo "\n", json_encode([
    'can_fork' => $can_fork,
    'pcntl' => get_extension_funcs('pcntl') ?: [],
    'has_opcache' => extension_loaded('Zend OPcache')
        && ($is_enabled === false || in_array(strtolower($is_enabled), ['1', 'on', 'yes', 'true'])),
    'preload' => (string) get_cfg_var('opcache.preload'),
    'prepend' => (string) get_cfg_var('auto_prepend_file'),
    'open_basedir' => (string) get_cfg_var('open_basedir'),
]), "\n";
flush();
beacongate_parked();
