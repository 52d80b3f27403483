<?php
header('Content-Type: text/plain');
header('X-Internal: yes');
$names = ['SCRIPT_NAME', 'PATH_INFO', 'REQUEST_URI', 'QUERY_STRING', 'REQUEST_METHOD', 'SERVER_NAME', 'APP_MODE', 'POOL'];
foreach ($names as $name) {
    echo $name, '=', $_SERVER[$name] ?? '', "\n";
}
echo ini_get('memory_limit'), ' ', ini_get('precision'), ' ', file_get_contents('php://input'), "\n";
