// The recommended rules, for all the project's JavaScript. .ci/run applies them from the top folder.

const js = require("@eslint/js");
const globals = require("globals");

module.exports = [
  { ignores: ["target/"] },
  js.configs.recommended,
  { files: ["src/**/*.js"], languageOptions: { sourceType: "script", ecmaVersion: 2021, globals: globals.browser } },
  { files: ["src/admin/page/*.js"], languageOptions: { sourceType: "module", ecmaVersion: 2022 } },
  { ignores: ["src/**"], languageOptions: { globals: globals.node } },
];
