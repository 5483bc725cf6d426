/**
 * Runs npm with the operator's settings, and keeps those out of what it prints.
 *
 * Fetching is a process of its own (node hutch_npm_process.js ORDER), so that no process that
 * has held a login is alive when install scripts run.
 */
"use strict";

const { spawn } = require("node:child_process");
const { once } = require("node:events");
const fs = require("node:fs");
const path = require("node:path");
const readline = require("node:readline");
const { setTimeout: sleep } = require("node:timers/promises");
const { SCRATCH, TARGET } = require("./hutch_npm_folder.js");

/** @typedef {Record<string, string>} Settings */
/**
 * @typedef {object} Order
 * @property {string[]} refresh specs to look up again even if they are there
 * @property {boolean} prune which older npms skip when they have nothing to install
 */

const CA_BUNDLE = "/.hutch/ca-bundle.crt";
const SETTINGS = "/workspace/settings.json";
const LOGINS = "/workspace/logins";
const BUNDLE = "/workspace/bundle.pem";
const FAILURE = "/workspace/failure";
const PREFIX = path.dirname(path.dirname(process.execPath));
const KEPT_LINES = 500;
const DRAIN_MS = 500;
const DEFAULTS = { "fetch-retries": "1", "allow-git": "all", "allow-remote": "all" };

const SECRET_NAME = /^(\/\/|_auth$|key$|cert$)/;
const URL_LOGIN = /(?<=:\/\/)[^/\s]*@/g;
const NOISE = /^npm (error|ERR!|http (?!fetch GET 200 \S+\.tgz)|info|warn (using --force|Unknown))/;

/** @type {[RegExp, string][]} The first whose error code matches explains a failure. */
const CAUSES = [
  [/CERT|UNABLE_TO_/, "the registry's certificate is not trusted; name its CA's file in cafile"],
  [/^E40[13]|ENEEDAUTH/, "the registry refused the request; check the login in npm's settings"],
  [
    /ECONN|ENOTFOUND|EAI_|TIMED?OUT|UNREACH/,
    "npm could not reach the registry; check npm's settings and the setting install.network",
  ],
  [/EINTEGRITY/, "a download does not match the registry's checksum"],
];

function findNpm() {
  const beside = (process.env.PATH ?? "").split(":").map((folder) => `${folder}/npm`);
  const found = [`${PREFIX}/lib/node_modules/npm/bin/npm-cli.js`, ...beside]
    .filter((candidate) => fs.existsSync(candidate))
    .map((candidate) => fs.realpathSync(candidate))
    .find((candidate) => candidate.endsWith(".js"));
  if (found) return found;
  throw new Error(`${process.execPath} has no npm; install it (the package npm on Debian)`);
}

/** @returns {Settings} */
const readSettings = () => JSON.parse(fs.readFileSync(SETTINGS, "utf8"));

/** @param {string} text */
const escapeRegExp = (text) => text.replace(/[^\w]/g, "\\$&");

/**
 * @param {Settings} settings
 * @returns {(line: string) => string}
 */
function makeRedactor(settings) {
  const entries = Object.entries(settings);
  const secrets = entries.filter(([name]) => /(_auth|_authToken|_password)$/.test(name));
  const hosts = entries.flatMap(
    ([, value]) => /^\w+:\/\/(?:[^/]*@)?(\[.*\]|[^/:]+)/.exec(value)?.[1] ?? [],
  );
  const names = hosts.map(escapeRegExp).join("|") || "(?!)";
  const places = new RegExp(`(?:\\w+://|(?<![\\w.-]))(?:${names})(?![\\w-])([^\\s'")]*)`, "g");
  return (line) =>
    secrets.reduce(
      (text, [, secret]) => text.replaceAll(secret, "****"),
      line
        .replace(URL_LOGIN, "")
        .replace(places, (_, rest) => /[^/]+\.tgz(?=$|\?)/.exec(rest)?.[0] ?? "[registry]"),
    );
}

/**
 * @param {Settings} settings
 * @param {string} folder
 * @returns {string} the path of an npmrc
 */
function writeConfig(settings, folder) {
  const lines = Object.entries({ ...DEFAULTS, ...settings }).map(([name, value], index) => {
    const isEmbedded = /:(cert|key)file$/.test(name);
    if (isEmbedded) fs.writeFileSync(`${folder}/${index}.pem`, value);
    return `${name}=${JSON.stringify(isEmbedded ? `${folder}/${index}.pem` : value)}\n`;
  });
  fs.writeFileSync(`${folder}/npmrc`, lines.join(""));
  return `${folder}/npmrc`;
}

/** @param {string} config */
function variables(config) {
  const inherited = Object.entries(process.env).filter(([name]) => !/^npm_config_/i.test(name));
  const hasHeaders = fs.existsSync(`${PREFIX}/include/node/node.h`);
  return {
    ...Object.fromEntries(inherited),
    ...(hasHeaders && { npm_config_nodedir: PREFIX }),
    ...(fs.existsSync(BUNDLE) && {
      NODE_EXTRA_CA_CERTS: BUNDLE,
      SSL_CERT_FILE: BUNDLE,
      GIT_SSL_CAINFO: BUNDLE,
    }),
    HOME: SCRATCH,
    TMPDIR: SCRATCH,
    PATH: `${path.dirname(process.execPath)}:${process.env.PATH}`,
    npm_config_userconfig: config,
    npm_config_globalconfig: "/workspace/none",
    npm_config_cache: `${SCRATCH}/cache`,
    npm_config_audit: "false",
    npm_config_fund: "false",
    npm_config_update_notifier: "false",
    npm_config_progress: "false",
    npm_config_color: "false",
    npm_config_logs_max: "0",
    npm_config_fetch_retry_mintimeout: "1000",
    npm_config_package_lock: "false",
    // Newer npms otherwise skip scripts that nobody has approved. Here the sandbox contains them.
    npm_config_dangerously_allow_all_scripts: "true",
  };
}

/**
 * @param {string[]} words
 * @param {Settings} settings
 * @param {string} folder for the files that hold the settings
 */
async function npm(words, settings, folder) {
  const clean = makeRedactor(settings);
  const child = spawn(process.execPath, [findNpm(), `--prefix=${TARGET}`, ...words], {
    cwd: TARGET,
    env: variables(writeConfig(settings, folder)),
    stdio: ["ignore", "pipe", "pipe"],
  });
  /** @type {string[]} */
  const errors = [];
  let lastWords = "";
  for (const input of [child.stdout, child.stderr]) {
    readline.createInterface({ input }).on("line", (line) => {
      const error = /^npm (?:error|ERR!) (.+)/.exec(line)?.[1];
      if (error && errors.length < KEPT_LINES) errors.push(clean(error));
      if (!line.trim() || NOISE.test(line)) return;
      const shown = clean(line.replace(/^npm http fetch GET 200 (\S+).*/, "Downloaded $1"));
      console.log(shown);
      if (shown.startsWith("> ")) lastWords = "";
      else if (!/error/i.test(lastWords)) lastWords = shown.slice(0, 300);
    });
  }
  const closed = once(child, "close");
  const [code, signal] = await once(child, "exit");
  // A script may have left behind a child that holds the pipes.
  await Promise.race([closed, sleep(DRAIN_MS)]);
  child.stdout.destroy();
  child.stderr.destroy();
  if (code !== 0) throw new Error(explain(errors, lastWords, code ?? signal));
}

/**
 * @param {string[]} errors
 * @param {string} lastWords of the last script, or its first line that speaks of an error
 * @param {number | string} status
 */
function explain(errors, lastWords, status) {
  const text = errors.join("\n");
  const code = /^code (\S+)/m.exec(text)?.[1] ?? "";
  const cause = CAUSES.find(([pattern]) => pattern.test(code))?.[1];
  if (cause) return cause;
  const unknown = code === "E404" && /'(\S+?)(@[^@']*)?' (is not in|could not be found)/.exec(text);
  if (unknown) return `the registry has no package named ${unknown[1]}; check its spelling`;
  const unmatched = /No matching version found for (.*)\.$/m.exec(text);
  if (unmatched) return `the registry has no version that matches ${unmatched[1]}`;
  const script = /^command failed/m.test(text) && /^path .*node_modules\/(.*)/m.exec(text);
  if (script) return `the install script of ${script[1]} failed: ${lastWords || "it printed nothing"}`;
  const details = errors.filter((line) => !/^(code|errno|syscall|A complete|Log files)/.test(line));
  if (details.length === 0) return `npm ended with status ${status}`;
  return `npm failed: ${details.slice(0, 8).join("; ").slice(0, 500)}`;
}

function writeBundle() {
  const text = [CA_BUNDLE, "/workspace/authorities.pem"]
    .filter((file) => fs.existsSync(file))
    .map((file) => fs.readFileSync(file, "latin1"))
    .join("\n");
  if (text.includes("-----BEGIN")) fs.writeFileSync(BUNDLE, text, "latin1");
}

/**
 * Leaves the settings without their logins.
 * @param {Order} order
 */
async function fetchHere({ refresh, prune }) {
  const settings = readSettings();
  const harmless = Object.entries(settings)
    .filter(([name]) => !SECRET_NAME.test(name))
    .map(([name, value]) => [name, value.replace(URL_LOGIN, "")]);
  fs.writeFileSync(SETTINGS, JSON.stringify(Object.fromEntries(harmless)));
  fs.mkdirSync(LOGINS);
  // Before version 11, npm runs a linked folder's `prepare` even when it is to ignore scripts.
  const noScripts = ["--ignore-scripts", "--script-shell=/bin/true"];
  const flags = [...noScripts, "--no-save", "--include=optional", "--loglevel=http"];
  await npm(["install", ...flags, "--", ...refresh], settings, LOGINS);
  if (prune) await npm(["prune", ...flags], settings, LOGINS);
  fs.rmSync(LOGINS, { recursive: true });
  // The cache is indexed by URL.
  fs.rmSync(`${SCRATCH}/cache`, { recursive: true, force: true });
}

/**
 * Makes node_modules match package.json.
 * @param {Order} order
 */
async function fetchPackages(order) {
  writeBundle();
  const child = spawn(process.execPath, [__filename, JSON.stringify(order)], { stdio: "inherit" });
  const [code, signal] = await once(child, "exit");
  if (code === 0) return;
  throw new Error(
    fs.existsSync(FAILURE)
      ? fs.readFileSync(FAILURE, "utf8")
      : `npm ended with status ${code ?? signal}`,
  );
}

/** @param {string[]} folders of packages */
function runScripts(folders) {
  return npm(["rebuild", "--foreground-scripts", "--", ...folders], readSettings(), "/workspace");
}

if (require.main === module) {
  fetchHere(JSON.parse(process.argv[2])).catch((error) => {
    fs.writeFileSync(FAILURE, error.message);
    process.exitCode = 1;
  });
}

module.exports = { fetchPackages, runScripts };
