import { toPosition, type wire } from "../api.js";
import { count, plural, sum } from "../format.js";
import type { Visit } from "../page.js";
import { ask } from "../ui/dialogs.js";
import { type Child, h, patch } from "../ui/dom.js";
import { field, input, parsePosition, positionFields, select, submitButton } from "../ui/forms.js";
import { badge, dim, mono } from "../ui/parts.js";
import { table } from "../ui/table.js";

/** Moves a group, but only as the user has just previewed: any change to the form asks for a new preview. */
export function askToSeek(visit: Visit, name: string, topics: string[]): void {
  const topic = select([["", "All topics"], ...topics.map((topic): [string, string] => [topic, topic])], topics.length === 1 ? topics[0] : "");
  const partition = input({ type: "number", min: 0, max: 9999, placeholder: "All" });
  const position = positionFields("Move to", "earliest");
  const moves = h("div", { class: "stack" });
  const submit = submitButton("Preview");
  const answers = () => [topic.value, partition.value, position.text()].join(" ");
  let previewed: string | undefined;

  const dialog = ask(visit, {
    title: `Seek ${name}`,
    body: [h("div", { class: "row" }, field("Topic", topic), field("Partition", partition)), h("div", { class: "row" }, position.fields), moves],
    submit,
    async act() {
      const asked = answers();
      const dryRun = asked !== previewed;
      const to = toPosition(parsePosition(position.text()));
      const request = { name, topic: topic.value, partition: partition.value ? partition.valueAsNumber : undefined, to, dryRun };
      const response = await visit.admin.seekGroup(request, visit.call);
      if (!dryRun) return `Moved ${name} in ${plural(response.moves.length, "partition")}`;
      previewed = asked;
      patch(moves, preview(response.moves));
      submit.textContent = "Move the group";
      submit.className = "danger";
    },
  });
  dialog.oninput = () => {
    previewed = undefined;
    patch(moves);
    submit.textContent = "Preview";
    submit.className = "primary";
  };
}

function preview(moves: wire.Move[]): Child {
  const back = ({ fromOffset, toOffset }: wire.Move) => (fromOffset > toOffset ? fromOffset - toOffset : 0n);
  const ahead = ({ fromOffset, toOffset }: wire.Move) => (toOffset > fromOffset ? toOffset - fromOffset : 0n);
  const effect = (move: wire.Move) =>
    back(move) ? badge(`${count(back(move))} again`) : ahead(move) ? badge(`${count(ahead(move))} skipped`, "warn") : dim("none");
  return [
    h(
      "div",
      { class: "card short" },
      table(moves, [
        ["Topic", (move) => move.topic, "fill"],
        ["Partition", (move) => String(move.partition), "num"],
        ["From", (move) => mono(move.fromOffset), "num"],
        ["To", (move) => mono(move.toOffset), "num"],
        ["Effect", effect, "num"],
      ]),
    ),
    h("p", {}, `The group would go back over ${plural(sum(moves, back), "record")}, and skip ${count(sum(moves, ahead))}.`),
  ];
}
