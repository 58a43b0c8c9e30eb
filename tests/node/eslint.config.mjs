import js from "@eslint/js";

const globals = (...names) => ({ globals: Object.fromEntries(names.map((name) => [name, "readonly"])) });

export default [
  js.configs.recommended,
  { files: ["**/*.js"], languageOptions: globals("document", "history", "window", "HTMLElement", "ResizeObserver") },
  { files: ["**/*.mjs"], languageOptions: globals("Buffer", "URL", "console", "document", "fetch", "process", "window") },
];
