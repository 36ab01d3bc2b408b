import { duration } from "../format.js";
import type { Visit } from "../page.js";
import { replyView } from "../records/detail.js";
import { ask } from "../ui/dialogs.js";
import { h, patch } from "../ui/dom.js";
import { field, input, submitButton } from "../ui/forms.js";
import { recordFields } from "./publish.js";

const MAX_TIMEOUT_SECONDS = 3600;

/** Sends requests to a topic. The dialog stays open, and shows the reply to the last one. */
export function askForRequest(visit: Visit, topic: string): void {
  const record = recordFields();
  const timeout = input({ type: "number", min: 1, max: MAX_TIMEOUT_SECONDS, required: true, value: "30" });
  const result = h("section", { class: "reply", "aria-label": "Reply", "aria-live": "polite" });
  const dialog = ask(visit, {
    title: `Send a request to ${topic}`,
    body: [record.elements, field("Timeout in seconds", timeout)],
    submit: submitButton("Send"),
    cancelled: `The request may already have been sent to ${topic}. A worker may still handle it until its timeout, and its reply will be dropped.`,
    async act(signal) {
      patch(result);
      const began = performance.now();
      const reply = await visit.api.request({ topic, ...record.read(), timeoutMs: timeout.valueAsNumber * 1000, signal });
      patch(result, h("h3", {}, "Reply"), replyView(reply, [["Took", duration(Math.round(performance.now() - began))]]));
      result.scrollIntoView({ block: "nearest" });
      return undefined;
    },
  });
  // It is outside the form, so that its buttons do not send the request again.
  dialog.append(result);
}
