// A request as code. It sends the file itself, since the stored copy expires, and takes the key
// from the environment.

const KEY_VARIABLE = "ESTIMABLE_KEY";

const shellWord = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function asCurl({ url, request, fileName, needsKey }) {
  const lines = [`curl --fail-with-body ${shellWord(url)}`];
  if (needsKey) lines.push(`-H "Authorization: Bearer $${KEY_VARIABLE}"`);
  const json = JSON.stringify(request);
  if (fileName) {
    // curl has quotes of its own, without which it reads a comma or semicolon as syntax.
    const path = `"./${fileName.replaceAll(/["\\]/g, "\\$&")}"`;
    lines.push(`-F ${shellWord(`data=@${path}`)}`, `--form-string ${shellWord(`request=${json}`)}`);
  } else {
    lines.push("-H 'Content-Type: application/json'", `--data-raw ${shellWord(json)}`);
  }
  return `${lines.join(" \\\n  ")}\n`;
}

export function asPython({ url, request, fileName, needsKey }) {
  const imports = [
    fileName && "import json\n",
    needsKey && "import os\n",
    fileName && "from pathlib import Path\n",
  ];
  const options = [
    literal(url),
    needsKey && `headers={"Authorization": "Bearer " + os.environ["${KEY_VARIABLE}"]}`,
    fileName && `files={"data": Path(${literal(fileName)}).read_bytes()}`,
    fileName ? 'data={"request": json.dumps(request)}' : "json=request",
    "timeout=None",
  ];
  const fields = Object.entries(request).map(
    ([name, value]) => `${literal(name)}: ${literal(value)}`,
  );
  const block = (lines) =>
    lines
      .filter(Boolean)
      .map((line) => `    ${line},\n`)
      .join("");
  return `${imports.filter(Boolean).join("")}
import httpx

request = {
${block(fields)}}
response = httpx.post(
${block(options)})
if response.is_error:
    raise SystemExit(response.text)
print(response.json())
`.trimStart();
}

/** JSON's strings and numbers are Python's too. */
function literal(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(literal).join(", ")}]`;
  if (typeof value !== "object") return JSON.stringify(value);
  const entries = Object.entries(value).map(([name, own]) => `${literal(name)}: ${literal(own)}`);
  return `{${entries.join(", ")}}`;
}
