/** The folder that an installation fills. */
"use strict";

const fs = require("node:fs");

const TARGET = "/.packages/node";
const PREVIOUS = "/.previous";
// /tmp counts as memory.
const SCRATCH = `${TARGET}/.scratch`;
const MODULES = `${TARGET}/node_modules`;
// npm's notes on the tree, which hold the URL of each download.
const HIDDEN_LOCK = `${MODULES}/.package-lock.json`;

/**
 * @typedef {object} Package
 * @property {string} path
 * @property {string} name
 * @property {string} version
 * @property {string} fingerprint changes when npm unpacks the package anew
 * @property {boolean} hasScripts
 * @property {boolean} isOptional
 */

function create() {
  fs.mkdirSync(SCRATCH);
  if (fs.existsSync(`${PREVIOUS}/node_modules`)) copy(`${PREVIOUS}/node_modules`, MODULES);
}

/**
 * @param {string} from
 * @param {string} to
 */
function copy(from, to) {
  fs.mkdirSync(to);
  for (const entry of fs.readdirSync(from, { withFileTypes: true })) {
    const [source, target] = [`${from}/${entry.name}`, `${to}/${entry.name}`];
    if (entry.isDirectory()) copy(source, target);
    else if (entry.isSymbolicLink()) fs.symlinkSync(fs.readlinkSync(source), target);
    else if (entry.isFile()) fs.copyFileSync(source, target, fs.constants.COPYFILE_FICLONE);
  }
}

/** @param {string} path */
function readJson(path) {
  try {
    return JSON.parse(fs.readFileSync(path, "utf8").trim());
  } catch {
    return undefined;
  }
}

/**
 * @param {string} folder
 * @returns {string[]}
 */
function packageNames(folder) {
  if (!fs.existsSync(folder)) return [];
  return fs
    .readdirSync(folder, { withFileTypes: true })
    .filter((entry) => entry.isDirectory() && !entry.name.startsWith("."))
    .flatMap(({ name }) =>
      name.startsWith("@")
        ? packageNames(`${folder}/${name}`).map((inner) => `${name}/${inner}`)
        : [name],
    );
}

/** @returns {Package[]} nearest the top first */
function listPackages() {
  const notes = readJson(HIDDEN_LOCK)?.packages ?? {};
  const packages = [];
  const folders = [MODULES];
  for (const folder of folders) {
    for (const name of packageNames(folder)) {
      const path = `${folder}/${name}`;
      const manifest = readJson(`${path}/package.json`);
      if (!manifest) continue;
      const { ino, ctimeMs } = fs.statSync(`${path}/package.json`);
      folders.push(`${path}/node_modules`);
      packages.push({
        path,
        name,
        version: String(manifest.version ?? ""),
        fingerprint: `${path} ${ino} ${ctimeMs}`,
        hasScripts:
          ["preinstall", "install", "postinstall"].some((event) => manifest.scripts?.[event]) ||
          fs.existsSync(`${path}/binding.gyp`),
        isOptional: notes[path.slice(TARGET.length + 1)]?.optional === true,
      });
    }
  }
  return packages;
}

const fingerprints = () => new Set(listPackages().map(({ fingerprint }) => fingerprint));

/** Of a package that is there in several versions, the one that a program would load. */
function versions() {
  const found = new Map(
    listPackages()
      .reverse()
      .map(({ name, version }) => [name, version]),
  );
  return Object.fromEntries([...found].sort(([left], [right]) => (left < right ? -1 : 1)));
}

function publish() {
  fs.mkdirSync(MODULES, { recursive: true });
  for (const notes of [HIDDEN_LOCK, `${TARGET}/package-lock.json`]) {
    fs.rmSync(notes, { recursive: true, force: true });
  }
  // node-gyp writes all of npm's settings into this file, which only its build reads.
  for (const { path } of listPackages()) fs.rmSync(`${path}/build/config.gypi`, { force: true });
  for (const name of fs.readdirSync(TARGET)) makeReadable(`${TARGET}/${name}`);
}

/**
 * Later guests are other users. They get plain files, folders and links, all readable.
 * @param {string} path
 */
function makeReadable(path) {
  const status = fs.lstatSync(path);
  const [uid, gid] = [process.getuid?.() ?? 0, process.getgid?.() ?? 0];
  if (status.uid !== uid || status.gid !== gid) fs.lchownSync(path, uid, gid);
  if (status.isDirectory()) {
    fs.chmodSync(path, 0o755);
    for (const name of fs.readdirSync(path)) makeReadable(`${path}/${name}`);
  } else if (status.isFile()) {
    fs.chmodSync(path, status.mode & 0o111 ? 0o755 : 0o644);
  } else if (!status.isSymbolicLink()) {
    fs.unlinkSync(path);
  }
}

module.exports = {
  PREVIOUS,
  SCRATCH,
  TARGET,
  create,
  fingerprints,
  listPackages,
  publish,
  versions,
};
