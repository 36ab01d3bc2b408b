// Controls that need a grant.
import type { Need } from "../access.js";
import type { Visit } from "../page.js";
import { h, type Props } from "./dom.js";
import { button, icon } from "./parts.js";
import { toast } from "./toast.js";

/** A button that works only if the user has a grant. Otherwise it shows a lock, and says what is missing. */
export function guardedButton(visit: Visit, need: Need, label: string, onclick: (event: MouseEvent) => void, kind = ""): HTMLButtonElement {
  const refusal = visit.access.refusal(need);
  if (refusal === undefined) return button(label, onclick, kind);
  return h("button", { type: "button", class: kind, ...refused(refusal) }, icon("lock"), label);
}

/** The attributes of a control that may not be used. It still takes the focus and clicks, so that it can say why on any device. */
export function refused(refusal: string): Props {
  const explain = (click: MouseEvent) => {
    click.preventDefault();
    toast(refusal, "lock");
  };
  return { "aria-disabled": "true", title: refusal, onclick: explain };
}
