/**
 * Fills TARGET with the previous packages, with one change made.
 *
 * npm first fetches, with the operator's logins and without running any package's code. The
 * install scripts run afterwards, when the logins are gone.
 */
"use strict";

const fs = require("node:fs");
const folder = require("./hutch_npm_folder.js");
const { fetchPackages, runScripts } = require("./hutch_npm_process.js");
const { readManifest, splitSpec } = require("./hutch_npm_specs.js");

/** @typedef {import('./hutch_npm_specs.js').Project} Project */
/** @typedef {{add: string[], remove: string[], retire: string[], warnings: string[]}} Change */

const { PREVIOUS, SCRATCH, TARGET } = folder;
const ABI = `${process.arch}-${process.versions.modules}`;

/** @param {Change} change */
async function main(change) {
  // The message travels as the run's error; a stack trace would only clutter the progress.
  process.on("uncaughtException", () => process.exit(1));
  process.umask(0o022);
  for (const warning of change.warnings) console.log(`warning: ${warning}`);

  const wanted = readManifest(fs.readFileSync("manifest"));
  for (const [name, range] of change.add.map(splitSpec)) {
    wanted.dependencies[name] = range;
    delete wanted.optionalDependencies[name];
  }
  const earlier = readRecord();
  const project = combine(earlier, wanted, change);

  folder.create();
  const unchanged = earlier.abi === ABI ? folder.fingerprints() : new Set();
  if (earlier.abi && earlier.abi !== ABI) console.log("Node has changed, so addons are rebuilt");
  writeRecord(asInstalled(project, wanted));
  await fetchPackages({
    refresh: Object.entries(wanted.dependencies).filter(isTag).map(joinSpec),
    prune: change.remove.length + change.retire.length > 0,
  });
  await build(folder.listPackages().filter(({ fingerprint }) => !unchanged.has(fingerprint)));

  fs.rmSync(SCRATCH, { recursive: true, force: true });
  writeRecord(project);
  folder.publish();
  return {
    requested: Object.entries(ranges(project)).map(joinSpec).sort(),
    installed: folder.versions(),
    added: Object.keys(ranges(wanted)),
  };
}

/** @param {Project} project */
const ranges = (project) => ({ ...project.dependencies, ...project.optionalDependencies });

/** @param {[string, string]} entry */
const joinSpec = ([name, range]) => (range === "*" ? name : `${name}@${range}`);

/**
 * A tag such as "latest" may have moved since it was last installed.
 * @param {[string, string]} entry
 */
const isTag = ([, range]) => /^[a-z][\w-]+$/i.test(range);

/** @returns {Project & {abi?: string}} */
function readRecord() {
  if (!fs.existsSync(PREVIOUS)) return readManifest(Buffer.alloc(0));
  try {
    const content = fs.readFileSync(`${PREVIOUS}/package.json`);
    return { ...readManifest(content), abi: JSON.parse(content.toString()).hutch.abi };
  } catch {
    throw new Error(
      "the record of this environment's packages is damaged; delete it and create it again",
    );
  }
}

/** @param {Project} project */
function writeRecord(project) {
  const record = { name: "hutch-environment", private: true, ...project, hutch: { abi: ABI } };
  fs.rmSync(`${TARGET}/package.json`, { recursive: true, force: true });
  fs.writeFileSync(`${TARGET}/package.json`, JSON.stringify(record, null, 2));
}

/**
 * @param {Project} earlier
 * @param {Project} wanted
 * @param {Change} change
 * @returns {Project}
 */
function combine(earlier, wanted, { remove, retire }) {
  const known = Object.keys(ranges(earlier));
  for (const name of remove.filter((name) => !known.includes(name))) {
    throw new Error(
      `${name} was never added, so it cannot be removed; ` +
        `the added packages are: ${known.join(", ") || "none"}`,
    );
  }
  const gone = new Set([...remove, ...retire, ...Object.keys(ranges(wanted))]);
  /** @type {<T>(entries: Record<string, T>) => Record<string, T>} */
  const kept = (entries) =>
    Object.fromEntries(Object.entries(entries).filter(([name]) => !gone.has(name)));
  return {
    dependencies: { ...kept(earlier.dependencies), ...wanted.dependencies },
    optionalDependencies: { ...kept(earlier.optionalDependencies), ...wanted.optionalDependencies },
    overrides: wanted.overrides ?? kept(earlier.overrides ?? {}),
  };
}

/**
 * npm would fetch a tag or URL again each time, so those are named by their version instead.
 * @param {Project} project
 * @param {Project} wanted
 * @returns {Project}
 */
function asInstalled(project, wanted) {
  const versions = folder.versions();
  const open = { ...ranges(wanted), ...project.overrides };
  /** @param {Record<string, string>} entries */
  const pin = (entries) =>
    Object.fromEntries(
      Object.entries(entries).map(([name, range]) => {
        const moves = isTag([name, range]) || /^(?!npm:).*[:/]/.test(range);
        const isSettled = Object.hasOwn(versions, name) && !Object.hasOwn(open, name);
        return [name, moves && isSettled ? versions[name] : range];
      }),
    );
  return {
    ...project,
    dependencies: pin(project.dependencies),
    optionalDependencies: pin(project.optionalDependencies),
  };
}

/**
 * As in `npm install`, an optional package that fails to build is left out.
 * @param {import('./hutch_npm_folder.js').Package[]} packages
 */
async function build(packages) {
  const scripted = packages.filter(({ hasScripts }) => hasScripts);
  for (const { path, name } of scripted.filter(({ isOptional }) => isOptional)) {
    await runScripts([path]).catch(() => {
      console.log(`warning: ${name} is optional and failed to build, so it is left out`);
      fs.rmSync(path, { recursive: true, force: true });
    });
  }
  const required = scripted.filter(({ isOptional }) => !isOptional);
  if (required.length > 0) await runScripts(required.map(({ path }) => path));
}

module.exports = { main };
