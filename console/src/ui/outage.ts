import type { MetadataResponse } from "../api.js";
import { time } from "../format.js";
import { h, patch } from "./dom.js";
import { icon, link } from "./parts.js";

/** Tells the user when the broker that serves the page has stopped answering, and offers the other brokers' consoles. */
export class OutageBanner {
  readonly element = h("div", { class: "outage" });
  #last?: { metadata: MetadataResponse; time: number };

  /** Hides the banner, and keeps what it will need when the broker can no longer be asked. */
  answered(metadata?: MetadataResponse): void {
    if (metadata) this.#last = { metadata, time: Date.now() };
    document.body.classList.remove("stale");
    patch(this.element);
  }

  show(): void {
    const last = this.#last;
    const others = last?.metadata.brokers.filter(({ nodeId }) => nodeId !== last.metadata.nodeId) ?? [];
    const links = others.map(({ nodeId, address }) => link(`${location.protocol}//${address}/${location.hash}`, `Open broker ${nodeId}`));
    const message = last
      ? `Broker ${last.metadata.nodeId} has not answered since ${time(last.time).slice(11, 19)}, so this page is out of date.`
      : "The broker does not answer.";
    document.body.classList.add("stale");
    patch(this.element, h("div", { class: "notice warn", role: "alert" }, icon("warning"), h("span", {}, message, " The console keeps trying."), links));
  }
}
