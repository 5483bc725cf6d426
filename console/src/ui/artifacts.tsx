import { csvParseRows } from "d3-dsv";
import type { VNode } from "preact";
import { useMemo } from "preact/hooks";

import { saveAs } from "../api";
import { size } from "../format";
import type { Artifact, Products } from "../types";
import { IconButton } from "./basics";
import { Grid, Text } from "./output";

const MAX_PREVIEW_BYTES = 4 * 1024 * 1024;

/** See frame.html. */
const Frame = ({ markup, title }: { markup: string; title: string }): VNode => (
  <iframe
    src="/console/frame.html"
    sandbox="allow-scripts"
    title={title}
    onLoad={(event) => event.currentTarget.contentWindow?.postMessage(markup, "*")}
  />
);

function preview(
  { path, mime_type: type, content_base64: base64 }: Artifact,
  bytes: Uint8Array,
): VNode | null {
  if (/^image\/(png|jpeg|gif|webp)$/.test(type))
    return <img src={`data:${type};base64,${base64}`} alt={path} />;
  if (bytes.length > MAX_PREVIEW_BYTES) return null;
  const text = new TextDecoder().decode(bytes);
  if (type === "text/html" || type === "image/svg+xml")
    return <Frame key={text} markup={text} title={path} />;
  if (type === "text/csv") {
    const [columns = [], ...rows] = csvParseRows(text);
    return <Grid columns={columns} rows={rows} />;
  }
  return type.startsWith("text/") || type === "application/json" ? <Text text={text} /> : null;
}

function Figure({ artifact }: { artifact: Artifact }): VNode {
  const { path, content_base64: base64 } = artifact;
  const bytes = useMemo(
    () => Uint8Array.from(atob(base64), (character) => character.charCodeAt(0)),
    [base64],
  );
  return (
    <figure>
      <figcaption>
        <code>{path}</code> <span class="muted spring">{size(bytes.length)}</span>
        <IconButton icon="download" label={`Download ${path}`} act={() => saveAs(path, bytes)} />
      </figcaption>
      {useMemo(() => preview(artifact, bytes), [path, bytes])}
    </figure>
  );
}

export const Artifacts = ({ products }: { products: Products }): VNode => (
  <>
    {products.refused_hosts.map(({ host, reason, fix }, index) => (
      <p key={index} class="notice">
        <code>{host}</code> was refused: {reason}. {fix}
      </p>
    ))}
    {products.artifacts.map((artifact) => (
      <Figure key={artifact.path} artifact={artifact} />
    ))}
    {products.skipped_artifacts.map(({ path, reason }) => (
      <p key={path} class="notice">
        <code>{path}</code> was left out: {reason}
      </p>
    ))}
  </>
);
