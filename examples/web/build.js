// Builds the page, LiteRT.js and the standalone models into one directory. See README.md for the options.

import { execFileSync } from "node:child_process";
import { cpSync, mkdtempDisposableSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join, resolve } from "node:path";
import { parseArgs } from "node:util";

const { values } = parseArgs({
  options: {
    model: { type: "string", default: "small" },
    detector: { type: "string", default: "detector" },
    precision: { type: "string", default: "int8" },
    out: { type: "string", default: join(import.meta.dirname, "dist") },
  },
});
const cwd = process.env.INIT_CWD ?? process.cwd(); // npm runs scripts in the package's directory
const copyToOutput = (source, name) =>
  cpSync(resolve(import.meta.dirname, source), resolve(cwd, values.out, name), { recursive: true });

// `edgepose` comes from the PATH, or else from the clone's .venv.
const env = { ...process.env, PATH: process.env.PATH + delimiter + resolve(import.meta.dirname, "../../.venv/bin") };
using workDirectory = mkdtempDisposableSync(join(tmpdir(), "edgepose-web-"));
for (const [name, model, precision] of [["pose", values.model, values.precision], ["detector", values.detector, "int8"]]) {
  if (model.endsWith(".tflite")) {
    copyToOutput(resolve(cwd, model), `${name}.tflite`);
    continue;
  }
  const converted = join(workDirectory.path, name);
  const options = ["--to", "tflite", "--precision", precision, "--standalone", "--out", converted];
  execFileSync("edgepose", ["convert", model, ...options], { cwd, env, stdio: "inherit" });
  copyToOutput(join(converted, `standalone_${precision}.tflite`), `${name}.tflite`);
}

copyToOutput("src", ".");
copyToOutput("node_modules/@litertjs/core/dist/index.js", "litert/core.js");
copyToOutput("node_modules/@litertjs/wasm-utils/dist/index.js", "litert/wasm-utils.js");
// The first build needs relaxed SIMD; LiteRT.js loads the second in browsers that lack it.
for (const name of ["litert_wasm_internal", "litert_wasm_compat_internal"]) {
  for (const file of [`${name}.js`, `${name}.wasm`]) copyToOutput(`node_modules/@litertjs/core/wasm/${file}`, `litert/${file}`);
}
console.log(`Built ${resolve(cwd, values.out)}`);
