import type { VNode } from "preact";
import { useRef, useState } from "preact/hooks";

import { call, download, url } from "../api";
import { count, relativeTime, size } from "../format";
import { useAction, useLoad } from "../hooks";
import type { FileEntry } from "../types";
import { Card, Empty, IconButton, Problem, Table } from "../ui/basics";
import { Icon } from "../ui/icons";

const MAX_SHOWN = 1000;

const isFolder = (entry: FileEntry): boolean =>
  entry.type === "folder" || entry.target_type === "folder";
const inside = (folder: string, name: string): string => `${folder.replace(/\/$/, "")}/${name}`;

function Crumbs({ folder, open }: { folder: string; open: (folder: string) => void }): VNode {
  const names = folder.split("/").filter(Boolean);
  return (
    <div class="crumbs" role="group" aria-label="Folder">
      {["", ...names].map((name, depth) => (
        <button
          key={depth}
          class="link"
          onClick={() => open(`/${names.slice(0, depth).join("/")}`)}
        >
          {name}/
        </button>
      ))}
    </div>
  );
}

function Browser({ path, start }: { path: string; start: string }): VNode {
  const [folder, open] = useState(start);
  const { value, problem, reload } = useLoad<{ entries: FileEntry[] }>(
    path + url`/files/list?path=${folder}`,
    2000,
  );
  const action = useAction(reload);
  const picker = useRef<HTMLInputElement>(null);
  const entries =
    value?.entries.toSorted((a, b) => Number(isFolder(b)) - Number(isFolder(a))) ?? [];

  function upload(chosen?: FileList | null): void {
    const files = [...(chosen ?? [])];
    if (picker.current) picker.current.value = "";
    action.perform(async () => {
      for (const file of files)
        await call(path + url`/files?path=${inside(folder, file.name)}`, {
          method: "PUT",
          body: file,
        });
    });
  }
  function save(entry: FileEntry): void {
    const [route, name] = isFolder(entry)
      ? ["files/tar", `${entry.name}.tar`]
      : ["files", entry.name];
    action.perform(() => download(`${path}/${route}${url`?path=${entry.path}`}`, name));
  }
  const row = (entry: FileEntry): VNode => (
    <tr key={entry.name}>
      <td class="name">
        <Icon name={isFolder(entry) ? "folder" : "file"} />
        {isFolder(entry) ? (
          <button class="link" onClick={() => open(inside(folder, entry.name))}>
            {entry.name}
          </button>
        ) : (
          <bdi>{entry.name}</bdi>
        )}
      </td>
      <td class="muted">{entry.type === "file" && size(entry.size)}</td>
      <td class="muted">{relativeTime(entry.modified_at)}</td>
      <td class="last">
        <IconButton icon="download" label={`Download ${entry.name}`} act={() => save(entry)} />
      </td>
    </tr>
  );
  const tools = (
    <button disabled={action.busy} onClick={() => picker.current?.click()}>
      {action.busy ? "Copying…" : "Upload"}
    </button>
  );
  return (
    <Card title="Files" tools={tools}>
      <input
        type="file"
        multiple
        hidden
        ref={picker}
        onChange={(event) => upload(event.currentTarget.files)}
      />
      <div
        class="files"
        onDragOver={(event) => event.preventDefault()}
        onDrop={(event) => {
          event.preventDefault();
          upload(event.dataTransfer?.files);
        }}
      >
        <Crumbs folder={folder} open={open} />
        <Problem text={action.problem ?? problem} />
        {entries.length > 0 && (
          <Table columns={["Name", "Size", "Changed", ""]}>
            {entries.slice(0, MAX_SHOWN).map(row)}
          </Table>
        )}
        {entries.length > MAX_SHOWN && (
          <p class="muted footnote">And {count(entries.length - MAX_SHOWN, "other")}.</p>
        )}
        {value && entries.length === 0 && (
          <Empty title="This folder is empty">Drop files here to upload them.</Empty>
        )}
      </div>
    </Card>
  );
}

/** Starts in the sandbox's own folder, wherever that is. */
export function Files({ path }: { path: string }): VNode {
  const { value, problem } = useLoad<FileEntry>(`${path}/files/stat?path=.`);
  return value || problem ? (
    <Browser path={path} start={value?.path.replace(/\/\.$/, "") ?? "/"} />
  ) : (
    <></>
  );
}
