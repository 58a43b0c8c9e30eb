// Reads a JSON list of URLs from stdin, and prints the host of each as Node.js reads it.
import { json } from "node:stream/consumers";

const urls = await json(process.stdin);
console.log(JSON.stringify(urls.map((url) => URL.parse(url)?.hostname ?? null)));
