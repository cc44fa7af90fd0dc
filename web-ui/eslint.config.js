import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: ["src/vendor"] },
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "always", { null: "ignore" }], "prefer-const": "error" } },
  { files: ["src/**"], languageOptions: { globals: globals.browser } },
  // These pass functions into the page, too.
  {
    files: ["scripts/**", "test/**"],
    languageOptions: { globals: { ...globals.node, ...globals.browser } },
  },
];
