// Downloads a model with @huggingface/hub, and prints its folder as JSON. The
// package is looked up from the working directory.
import { createRequire } from "node:module";

const { snapshotDownload } = createRequire(`${process.cwd()}/`)("@huggingface/hub");

const folder = await snapshotDownload({
  repo: process.argv[2],
  hubUrl: process.env.HF_ENDPOINT,
  accessToken: process.env.HF_TOKEN,
});
console.log(JSON.stringify(folder));
