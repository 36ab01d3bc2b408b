import { toPosition, type wire } from "../api.js";
import { count, plural, sum } from "../format.js";
import type { Visit } from "../page.js";
import { ask, confirm, lastingNotice } from "../ui/dialogs.js";
import { type Child, h } from "../ui/dom.js";
import { field, input, parsePosition, positionFields, select, submitButton } from "../ui/forms.js";
import { badge, dim, mono } from "../ui/parts.js";
import { PagedTable } from "../ui/table.js";

/** Asks where a group is to move. Submitting the form only previews that, and a second dialog confirms the preview. */
export function askToSeek(visit: Visit, name: string, topics: string[]): void {
  const topic = select([["", "All topics"], ...topics.map((topic): [string, string] => [topic, topic])], topics.length === 1 ? topics[0] : "");
  const partition = input({ type: "number", min: 0, max: 9999, placeholder: "All" });
  const position = positionFields("Move to", "earliest");

  const form = ask(visit, {
    title: `Seek ${name}`,
    body: [
      h("div", { class: "row" }, field("Topic", topic), field("Partition", partition)),
      h("div", { class: "row" }, position.fields),
      h("p", { class: "dim" }, "A move forward skips records and repeats none. A move back, or to the committed offset, delivers every record from there on."),
    ],
    submit: submitButton("Preview"),
    async act(signal) {
      const to = toPosition(parsePosition(position.text()));
      const request = { name, topic: topic.value, partition: partition.value ? partition.valueAsNumber : undefined, to, dryRun: true, count: true };
      try {
        const preview = await visit.admin.seekGroup(request, { signal });
        void confirmMoves(visit, name, preview).then((moved) => moved && form.close());
      } catch (error) {
        // A preview changes nothing, so there is nothing to say of one that was cancelled.
        if (!signal.aborted) throw error;
      }
      return undefined;
    },
  });
}

/** Shows a preview, and moves the group to just those offsets if the user confirms. */
function confirmMoves(visit: Visit, name: string, preview: wire.SeekGroupResponse): Promise<boolean> {
  const expected = totals(preview);
  const summary = h("strong", {}, `The group would get ${expected.repeated} again, and skip ${expected.skipped}.`);
  return confirm(visit, {
    title: `Move ${name}?`,
    body: [summary, movesTable(preview.moves), notes(preview).map((note) => h("p", {}, note))],
    label: "Move the group",
    cancelled: `The seek of ${name} was cancelled while it was under way, so the group may have moved. Check its offsets.`,
    async act(signal) {
      const result = await visit.admin.seekGroup({ name, moves: preview.moves, count: true }, { signal });
      const { repeated, skipped } = totals(result);
      const message = `Moved ${name}: it gets ${repeated} again, and skipped ${skipped}.`;
      if (repeated === expected.repeated && skipped === expected.skipped) return message;
      lastingNotice(`${message} The preview said ${expected.repeated} and ${expected.skipped}, but the group or its topics changed meanwhile.`);
      return undefined;
    },
  });
}

const effectsOf = ({ moves }: wire.SeekGroupResponse) => moves.flatMap((move) => move.effect ?? []);
const bound = (atMost: boolean) => (atMost ? "up to " : "");

/** How many records a seek repeats and skips in all, in words. */
function totals(reply: wire.SeekGroupResponse): { repeated: string; skipped: string } {
  const effects = effectsOf(reply);
  return {
    repeated: bound(effects.some((e) => e.repeatedAtMost)) + plural(sum(effects, (e) => e.repeated), "record"),
    skipped: bound(effects.some((e) => e.skippedAtMost)) + plural(sum(effects, (e) => e.skipped), "record"),
  };
}

function movesTable(moves: wire.Move[]): Child {
  const affected = ({ effect }: wire.Move) => (effect ? effect.repeated + effect.skipped : 0n);
  const table = new PagedTable<wire.Move>([
    ["Topic", (move) => move.topic, "fill wrap", (move) => move.topic],
    ["Partition", (move) => String(move.partition), "num detail"],
    ["Offset", (move) => mono(`${move.fromOffset < 0n ? "none" : move.fromOffset} → ${move.toOffset}`), "num detail"],
    ["Effect", effectBadges, "num", affected],
  ]);
  table.show(moves);
  return h("div", { class: "card moves" }, table.element);
}

function effectBadges({ effect }: wire.Move): Child {
  if (!effect) return dim("unknown");
  if (effect.repeated === 0n && effect.skipped === 0n) return dim("none");
  return [
    effect.repeated > 0n && badge(`${bound(effect.repeatedAtMost)}${count(effect.repeated)} again`),
    effect.skipped > 0n && badge(`${bound(effect.skippedAtMost)}${count(effect.skipped)} skipped`, "warn"),
  ];
}

/** What the counts of a preview leave out. */
function notes(preview: wire.SeekGroupResponse): string[] {
  const effects = effectsOf(preview);
  const inFlight = sum(effects, (e) => e.inFlight);
  const { redriven, deadLetters } = preview;
  const all = [
    effects.some((e) => e.repeatedAtMost || e.skippedAtMost) && "Not every record could be filtered, so “up to” counts some that the group's bindings may leave out.",
    inFlight > 0n && `Members may still finish ${plural(inFlight, "record")} that they hold.`,
    redriven === undefined && "Redriven records cannot be counted just now. A seek does not skip them.",
    redriven !== undefined && redriven > 0n && `The group still gets ${plural(redriven, "redriven record")}, which a seek does not skip.`,
    deadLetters > 0n && effects.some((e) => e.repeated > 0n) && `The group keeps its ${plural(deadLetters, "dead letter")}, even if it gets the same records again.`,
  ];
  return all.filter((note) => note !== false);
}
