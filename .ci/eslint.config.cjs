// .ci/lint puts ESLint's own packages on NODE_PATH.
module.exports = [
  require("@eslint/js").configs.recommended,
  // The page's files share one scope, in which the type checker finds what is undefined.
  { files: ["proxy/page/*.js"], languageOptions: { sourceType: "script" }, rules: { "no-undef": "off", "no-unused-vars": ["error", { vars: "local" }] } },
  { files: ["**/*.mjs"], languageOptions: { globals: { console: "readonly", process: "readonly", Buffer: "readonly", fetch: "readonly" } } },
];
