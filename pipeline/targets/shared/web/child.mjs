// Runs the card's snippet for `scoring.py`, in a folder that holds `snippet.mjs` and `photo.jpg`.
//
// The arguments are the folder of the installed library and the snippet's activation.
// It writes one line of JSON when it is ready, and then one for each line of input, which is the path of a photo.

import { registerHooks } from "node:module";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

import { vectorsOf } from "./vectors.mjs";

const PACKAGE = "@huggingface/transformers";
const [library, activation] = process.argv.slice(2);

const reply = (message) => process.stdout.write(`${JSON.stringify(message)}\n`);
const describe = (error) => ({ error: String(error?.message ?? error) });
globalThis.console = new console.Console(process.stderr); // The snippet prints, and stdout is for the replies.

// The snippet imports the library by its name, and lies outside the folder in which that is installed.
const parentURL = pathToFileURL(join(library, "package.json")).href;
registerHooks({ resolve: (name, context, next) => next(name, name === PACKAGE ? { ...context, parentURL } : context) });

/** Load the snippet, which also runs its example, and return a function that answers for one photo. */
async function load() {
  const { env } = await import(PACKAGE);
  Object.assign(env, { allowRemoteModels: false, useFSCache: false });
  const snippet = await import(pathToFileURL("snippet.mjs"));
  const vectorOf = vectorsOf(snippet, activation);

  let milliseconds;
  const forward = snippet.network.forward.bind(snippet.network);
  snippet.network.forward = async (inputs) => {
    const start = performance.now();
    const outputs = await forward(inputs);
    milliseconds = performance.now() - start;
    return outputs;
  };
  return async (photo) => {
    const start = performance.now();
    const vector = Float32Array.from(await vectorOf(photo));
    const total = performance.now() - start;
    return { vector: Buffer.from(vector.buffer).toString("base64"), network_ms: milliseconds, photo_ms: total };
  };
}

const answer = await load().catch((error) => void reply(describe(error)));
if (answer) {
  reply({});
  // The input ends when the parent does, however that was stopped.
  for await (const photo of createInterface({ input: process.stdin })) reply(await answer(photo).catch(describe));
}
