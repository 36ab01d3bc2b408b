// A topic's tab of the records that wait to be appended.
import type { Need } from "../access.js";
import type { wire } from "../api.js";
import { age, millis, plural, time } from "../format.js";
import { href, type Visit } from "../page.js";
import { bytesView, excerpt, excerptView, MAX_FIELD } from "../records/text.js";
import { confirm, confirmAfterReading, lastingNotice } from "../ui/dialogs.js";
import { type Child, h, patch } from "../ui/dom.js";
import { input } from "../ui/forms.js";
import { guardedButton } from "../ui/guarded.js";
import { button, card, dim, empty, mono } from "../ui/parts.js";
import { riskList } from "../ui/settings.js";
import { fillOnce } from "../ui/table-card.js";
import { type Column, table } from "../ui/table.js";
import { topicFrame } from "./topic.js";

const PAGE_SIZE = 50;

/** The records that a list shows: those of one key, or all if the key is empty. */
interface Listed {
  topic: string;
  topicId: string;
  key: string;
}

const keyForm = (key: string) => (key === "" ? undefined : ({ case: "key", value: key } as const));

const idOf = ({ id }: wire.ScheduledRecord) => `${id?.partition ?? 0}@${id?.offset ?? 0n}`;

export function scheduledPage(visit: Visit, topic: string): Child {
  const search = input({ type: "search", placeholder: "Find a key", "aria-label": "Find a key" });
  const [body, actions, rows] = [h("div", { class: "stack" }), h("span"), h("div")];
  const list = card(["Scheduled records", h("span", { class: "actions" }, search, actions)], rows);
  let key = "";
  /** The tokens of the pages from the first up to the one that is shown. */
  let tokens = [""];
  const turnTo = (next: string[]) => {
    tokens = next;
    visit.refreshNow();
  };
  search.onchange = () => {
    key = search.value;
    turnTo([""]);
  };

  const errors = visit.poll(async (call) => {
    const [askedKey, asked] = [key, tokens];
    const request = { topic, pageSize: PAGE_SIZE, pageToken: asked.at(-1), keyForm: keyForm(askedKey) };
    const { records, nextPageToken, topicId } = await visit.admin.listScheduledRecords(request, call);
    const listed = { topic, topicId, key: askedKey };
    const pager = [
      asked.length > 1 && button("Earlier", () => turnTo(asked.slice(0, -1)), "small"),
      nextPageToken !== "" && button("Later", () => turnTo([...asked, nextPageToken]), "small"),
    ].filter((each) => each !== false);
    patch(actions, records.length > 0 && cancelListedButton(visit, listed));
    patch(
      rows,
      records.length > 0 ? table(records, columns(visit, listed), undefined, idOf) : nothing(askedKey, pager.length > 0),
      pager.length > 0 && h("div", { class: "foot row-actions" }, pager),
    );
    fillOnce(body, list);
  }, body);
  return [topicFrame(visit, topic, href("topics", topic, "scheduled"), () => undefined), errors, body];
}

function nothing(key: string, hasOtherPages: boolean): Child {
  if (hasOtherPages) return empty("inbox", "This page's records are no longer scheduled");
  if (key !== "") return empty("inbox", "No scheduled record has this key", "The whole key must match.");
  return empty("inbox", "No record is scheduled", "A producer can give a record a delay or a time, and it then waits here.");
}

function columns(visit: Visit, listed: Listed): Column<wire.ScheduledRecord>[] {
  const remaining = ({ dueTime }: wire.ScheduledRecord) => {
    const ms = millis(dueTime) - visit.api.clock.now();
    return dim(ms >= 0 ? `in ${age(ms)}` : `${age(-ms)} late`);
  };
  return [
    ["Due", (row) => [time(millis(row.dueTime)), " ", remaining(row)]],
    ["Id", (row) => mono(idOf(row)), "detail"],
    ["Key", ({ record }) => bytesView(record?.key), "clip detail"],
    ["Value", ({ record }) => excerptView(record?.value && excerpt(record.value)), "fill clip detail"],
    ["", (row) => guardedButton(visit, needToCancel(visit, listed.topic), "Cancel…", () => void cancelOne(visit, listed, row), "small"), "num detail"],
  ];
}

/** Whoever may both produce and consume may cancel by id or by key. */
function needToCancel(visit: Visit, topic: string): Need {
  const asUser = visit.access.allows({ action: "produce", topic }) && visit.access.allows({ action: "consume", topic });
  return { action: asUser ? "produce" : "admin", topic };
}

function cancelOne(visit: Visit, { topic, topicId }: Listed, row: wire.ScheduledRecord): Promise<boolean> {
  return confirm(visit, {
    title: `Cancel record ${idOf(row)}?`,
    body: [
      h("p", { class: "risk" }, "Key: ", bytesView(row.record?.key, MAX_FIELD)),
      riskList([`It is due at ${time(millis(row.dueTime))}, and will never be appended to ${topic}. This cannot be undone.`]),
    ],
    label: "Cancel record",
    async act(signal) {
      const { cancelled } = await visit.admin.cancelScheduledRecords({ topic, topicId, ids: row.id ? [row.id] : [] }, { signal });
      if (cancelled > 0n) return `Cancelled record ${idOf(row)}`;
      visit.refreshNow();
      lastingNotice(`Record ${idOf(row)} had already been appended or cancelled. Nothing was cancelled.`);
      return undefined;
    },
  });
}

function cancelListedButton(visit: Visit, listed: Listed): HTMLElement {
  const { topic, key } = listed;
  const need: Need = key === "" ? { action: "admin", topic } : needToCancel(visit, topic);
  return guardedButton(visit, need, key === "" ? "Cancel all…" : "Cancel all of this key…", () => void cancelListed(visit, listed), "small");
}

function cancelListed(visit: Visit, { topic, topicId, key }: Listed): Promise<void> {
  const request = { topic, topicId, all: key === "", keyForm: keyForm(key) };
  return confirmAfterReading(visit, async (call) => {
    const preview = await visit.admin.cancelScheduledRecords({ ...request, dryRun: true }, call);
    return {
      title: `Cancel scheduled records of ${topic}?`,
      body: [
        key !== "" && h("p", { class: "risk" }, "Key: ", mono(key)),
        riskList([`This discards ${plural(preview.cancelled, "scheduled record")}, and any that are scheduled before you confirm. It cannot be undone.`]),
      ],
      label: "Cancel records",
      typed: key === "" ? topic : undefined,
      cancelled: `The cancellation in ${topic} was interrupted, so some of the records may be left.`,
      async act(signal) {
        const { cancelled } = await visit.admin.cancelScheduledRecords(request, { signal });
        return `Cancelled ${plural(cancelled, "scheduled record")} of ${topic}`;
      },
    };
  });
}
