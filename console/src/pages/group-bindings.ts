// The dialogs that add, edit and remove a group's bindings.
import { toPosition, type wire } from "../api.js";
import type { Visit } from "../page.js";
import { ask, type Confirmation, confirmAfterReading } from "../ui/dialogs.js";
import { h } from "../ui/dom.js";
import { field, parsePosition, positionFields, submitButton } from "../ui/forms.js";
import { applyChange, riskList } from "../ui/settings.js";
import { type Filter, FilterFields, filterText } from "./binding-filter.js";
import { describeAgain, type OnChanged, topicInput, topicSuggestions, updateGroup } from "./group-changes.js";
import { type GroupState, isQueue, lagIn, lagInWords, topicsOf } from "./group-state.js";
import { prioritySetting } from "./queue-fields.js";

/** The filters of a group's bindings to one topic, where undefined chooses all records. */
type Filters = (Filter | undefined)[];

function filtersOf({ summary }: GroupState, topic: string): Filters {
  return summary.group?.bindings.filter((binding) => binding.topic === topic).map((binding) => binding.filter) ?? [];
}

export function askToBind(visit: Visit, group: wire.Group, onChanged: OnChanged): void {
  const { name } = group;
  const topic = topicInput();
  const filter = new FilterFields();
  const priority = prioritySetting();
  const from = positionFields("Start at", "earliest");
  const start = h("fieldset", { class: "row" }, from.fields);
  const note = h("p", { hidden: true }, "The group reads this topic already. The binding applies from where the group is, and the group gets each record that any of its bindings chooses.");
  topic.oninput = () => {
    start.disabled = topicsOf(group).includes(topic.value.trim());
    start.hidden = start.disabled;
    note.hidden = !start.disabled;
  };
  ask(visit, {
    title: `Add a binding to ${name}`,
    body: [field("Topic", topic), filter.element, isQueue(group) && priority.element, start, note, topicSuggestions(visit)],
    submit: submitButton("Add"),
    async act(signal) {
      const binding = { topic: topic.value.trim(), filter: filter.value(), start: start.disabled ? undefined : toPosition(parsePosition(from.text())) };
      await updateGroup(visit, { name, bind: [{ ...binding, priority: priority.change() }] }, signal, onChanged);
      return `Bound ${name} to ${binding.topic}`;
    },
  });
}

export function askToEditBinding(visit: Visit, name: string, state: GroupState, binding: wire.Binding, onChanged: OnChanged): void {
  const fields = new FilterFields(binding.filter);
  const priorityField = prioritySetting(binding.priority ?? 0);
  ask(visit, {
    title: `Binding of ${name} to ${binding.topic}`,
    body: [h("p", {}, "The group keeps its offsets, and the new filter applies from there."), fields.element, isQueue(state.summary.group) && priorityField.element],
    submit: submitButton("Save"),
    async act(signal) {
      const filter = fields.value();
      const priority = priorityField.change();
      const keepsFilter = filterText(filter) === filterText(binding.filter);
      if (keepsFilter && priority === undefined) return "Nothing was changed";
      const replacement = new Replacement(name, state, binding, [filter]);
      if (keepsFilter) {
        await replacement.checkCurrent(visit, signal);
        await updateGroup(visit, { name, bind: [{ topic: binding.topic, filter, priority }] }, signal, onChanged);
        return `Changed the priority of ${binding.topic}`;
      }
      return applyChange(visit, signal, {
        title: `Change what ${name} reads?`,
        label: "Change binding",
        risks: replacement.risks(),
        async act(signal) {
          await replacement.apply(visit, signal, onChanged, priority);
          return `Changed the binding to ${binding.topic}`;
        },
      });
    },
  });
}

export function askToUnbind(visit: Visit, name: string, binding: wire.Binding, onChanged: OnChanged): void {
  void confirmAfterReading(visit, async ({ signal }) => unbinding(visit, name, await describeAgain(visit, name, signal), binding, onChanged));
}

function unbinding(visit: Visit, name: string, state: GroupState, binding: wire.Binding, onChanged: OnChanged): Confirmation {
  if (!filtersOf(state, binding.topic).some((filter) => filterText(filter) === filterText(binding.filter))) {
    throw new Error("the binding has just been changed or removed");
  }
  const removal = new Replacement(name, state, binding, []);
  const risks = removal.risks();
  return {
    title: `Remove the binding to ${binding.topic}?`,
    body: riskList(risks.length > 0 ? risks : ["Another binding chooses all of the topic's records, so the group loses none."]),
    label: "Remove binding",
    async act(signal) {
      await removal.apply(visit, signal, onChanged);
      return `Removed the binding to ${binding.topic}`;
    },
  };
}

/** The removal of one binding, and the filters that take its place. It is one call, so that the group keeps its offsets. */
class Replacement {
  /** The group's other bindings to the topic. */
  readonly #others: Filters;

  constructor(
    private readonly name: string,
    private readonly state: GroupState,
    private readonly old: wire.Binding,
    private readonly added: Filters,
  ) {
    this.#others = filtersOf(state, old.topic).filter((filter) => filterText(filter) !== filterText(old.filter));
  }

  risks(): string[] {
    const { topic, filter } = this.old;
    const left = [...this.#others, ...this.added];
    if (left.length === 0) return [`This drops the group's offsets in ${topic}, where it has ${lagInWords(lagIn(this.state, topic))} left to process.`];
    if (left.includes(undefined)) return [];
    const lost = filter ? `the records with ${filterText(filter)}` : "all records";
    return [`The group will pass over ${lost} in ${topic}, stored already or not, unless they match: ${left.map(filterText).join("; or ")}.`];
  }

  /** Fails if the topic's bindings are no longer those that the user saw. */
  async checkCurrent(visit: Visit, signal: AbortSignal): Promise<void> {
    const { name } = this;
    const { topic } = this.old;
    const describe = (state: GroupState) => filtersOf(state, topic).map(filterText).sort().join("\n");
    const current = await describeAgain(visit, name, signal);
    if (describe(current) !== describe(this.state)) {
      throw new Error(`the group's bindings to ${topic} were changed after this dialog opened; close it and look at them again`);
    }
  }

  async apply(visit: Visit, signal: AbortSignal, onChanged: OnChanged, priority?: number): Promise<void> {
    const { name } = this;
    const { topic, filter } = this.old;
    await this.checkCurrent(visit, signal);
    // Unbinding with no filter removes all of the topic's bindings, so the others are bound again.
    const bound = filter ? this.added : [...this.#others, ...this.added];
    await updateGroup(visit, { name, unbind: [{ topic, filter }], bind: bound.map((filter) => ({ topic, filter, priority })) }, signal, onChanged);
  }
}
