import { toPosition, type wire } from "../api.js";
import { plural, sum } from "../format.js";
import type { Visit } from "../page.js";
import { ask, confirm } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { field, input, parsePosition, positionFields, submitButton } from "../ui/forms.js";
import { riskList } from "../ui/settings.js";
import { recordsInWords } from "./topic-config.js";

/** How many of the groups that lose records are named. */
const MAX_GROUPS = 10;

const offsetsOf = ({ trims }: wire.TrimTopicResponse) => sum(trims, (trim) => trim.toOffset - trim.fromOffset);

/** Asks which of a topic's oldest records to delete. Submitting the form only previews that, and a second dialog confirms the preview. */
export function askToTrim(visit: Visit, topic: wire.Topic): void {
  const { name, id: topicId } = topic;
  const position = positionFields("Delete before", new Date());
  const partition = input({ type: "number", min: 0, max: 9999, placeholder: "All" });
  const form = ask(visit, {
    title: `Trim ${name}`,
    body: [h("div", { class: "row" }, position.fields), field("Partition", partition)],
    submit: submitButton("Preview"),
    async act(signal) {
      const before = toPosition(parsePosition(position.text()));
      const request = { name, topicId, before, partition: partition.value ? partition.valueAsNumber : undefined, dryRun: true };
      try {
        const preview = await visit.admin.trimTopic(request, { signal });
        if (offsetsOf(preview) === 0n) return `${name} has no records before that position`;
        void confirmTrim(visit, topic, preview).then((trimmed) => trimmed && form.close());
      } catch (error) {
        // A preview changes nothing, so there is nothing to say of one that was cancelled.
        if (!signal.aborted) throw error;
      }
      return undefined;
    },
  });
}

/** Shows a preview, and deletes just those records if the user confirms. */
function confirmTrim(visit: Visit, { name }: wire.Topic, preview: wire.TrimTopicResponse): Promise<boolean> {
  const { topicId, trims, unprocessed } = preview;
  const partitions = trims.filter((trim) => trim.toOffset > trim.fromOffset).length;
  const risks = [
    `This deletes ${recordsInWords(preview.mayHaveHoles, offsetsOf(preview))} in ${plural(partitions, "partition")}. It cannot be undone.`,
    ...unprocessed.slice(0, MAX_GROUPS).map(lossText),
  ];
  if (unprocessed.length > MAX_GROUPS) risks.push(`Records are also lost by ${plural(unprocessed.length - MAX_GROUPS, "more group")}.`);
  return confirm(visit, {
    title: `Delete records of ${name}?`,
    body: riskList(risks),
    label: "Delete records",
    typed: name,
    async act(signal) {
      const result = await visit.admin.trimTopic({ name, topicId, trims }, { signal });
      return `Deleted ${recordsInWords(result.mayHaveHoles, offsetsOf(result))} from ${name}`;
    },
  });
}

function lossText({ group, records, atMost }: wire.Unprocessed): string {
  const who = group ? `Group ${group}` : "A group that you have no grant on";
  return `${who} loses ${atMost ? "up to " : ""}${plural(records, "record")} that it has yet to process.`;
}
