import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default [
  { ignores: ["build/", "build-*/", ".tools/"] },
  js.configs.recommended,
  {
    // The newest syntax that Node 18 understands.
    languageOptions: { ecmaVersion: 2022, globals: globals.nodeBuiltin },
    rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" },
  },
  {
    files: ["**/*.js", "**/*.cjs"],
    languageOptions: { sourceType: "commonjs", globals: globals.node },
  },
  { files: ["deploy/nginx/*.js"], languageOptions: { sourceType: "module" } },
  ...typescript.configs.recommended.map((config) => ({ ...config, files: ["**/*.ts", "**/*.tsx"] })),
];
