<?php
// A front controller with an API, pages of several sizes, and a form.
$path = parse_url($_SERVER['REQUEST_URI'], PHP_URL_PATH);
if ($_POST) {
    setcookie('seen', (string) count($_POST), ['path' => '/', 'httponly' => true]);
}
if (strpos($path, '/api/') !== false) {
    header('Content-Type: application/json');
    echo json_encode(['sku' => $_GET['sku'], 'visitor' => $_SERVER['BEACONGATE_UUID'] ?? null]);
    return;
}
header('Cache-Control: private, no-cache');
echo '<!doctype html><title>', htmlspecialchars($path), '</title><ul>';
for ($row = crc32($_SERVER['REQUEST_URI']) % 15; $row > 0; $row--) {
    echo str_repeat("<li><a href=\"/app/products/$row\">Product $row</a></li>\n", $row);
}
