import { html } from "../../vendor/bundle.js";
import { Icon } from "../common/icons.js";
import { say } from "../common/language.js";
import { Prose, Python } from "../common/text.js";
import { fixTitle } from "./phrases.js";

function DiffLine({ line }) {
  if (line.startsWith("@@")) return html`<div class="gap">⋯</div>`;
  const Tag = { "+": "ins", "-": "del" }[line[0]] ?? "div";
  return html`<${Tag}><span class="sign">${line[0]}</span><span><${Python} code=${line.slice(1)} /></span><//>`;
}

/** The changes in a unified diff with one line around each, less the indentation that they share. */
function bodyOf(diff) {
  const all = diff.trimEnd().split("\n");
  const lines = all.slice(all.findIndex((line) => line.startsWith("@@")) + 1).filter((line) => line[0] !== "\\");
  const isChange = (line) => /^[+-]/.test(line ?? "");
  const near = lines.filter(
    (line, index) => line.startsWith("@@") || lines.slice(Math.max(0, index - 1), index + 2).some(isChange),
  );
  const code = near.filter((line) => !line.startsWith("@@") && line.slice(1).trim());
  const indent = Math.min(...code.map((line) => line.slice(1).search(/\S/)));
  return near.map((line) => (line.startsWith("@@") ? line : line.slice(0, 1) + line.slice(1 + indent)));
}

export function Fix({ fix, isCurrent, onApply }) {
  const confirmed = say(
    `It also checks clean on the real \`${fix.confirmed_on}\`.`,
    `在真实的 \`${fix.confirmed_on}\` 上同样通过了检查。`,
  );
  const outdated = say("The code has changed since. Run it again first.", "代码已被修改，请先重新运行。");
  return html`<article class="card fix tone-${fix.verified ? "passed" : "unknown"}">
    <header>
      <${Icon} name=${fix.verified ? "passed" : "unknown"} />
      <h3>${fixTitle(fix)}</h3>
      <button class="primary" disabled=${!isCurrent} title=${isCurrent ? null : outdated} onClick=${onApply}>
        ${say("Apply and run", "应用并运行")}
      </button>
    </header>
    ${fix.summary && html`<p><${Prose} text=${fix.summary} /></p>`}
    <pre class="diff">${bodyOf(fix.diff).map((line) => html`<${DiffLine} line=${line} />`)}</pre>
    ${fix.confirmed_on && html`<p class="muted"><${Prose} text=${confirmed} /></p>`}
  </article>`;
}
