// Errors as the user is told them.
import { ArusError, hasReason, isUnanswered } from "../api.js";
import { type Child, h } from "./dom.js";
import { icon } from "./parts.js";

/** Says what went wrong in a sentence. The broker's own messages are written for people, and a library's are not. */
export function explain(error: unknown): string {
  if (isUnanswered(error)) return "The broker did not answer.";
  if (hasReason(error, "TOKEN_EXPIRED")) return "The token has expired. Sign in with a fresh one.";
  // The console's pages throw a plain Error for what the user can put right. Any other kind is a bug.
  const forUser = error instanceof ArusError || (error instanceof Error && error.name === "Error");
  if (!forUser) return `The console has failed. Reload the page, and report this if it happens again: ${String(error)}`;
  return sentence(error.message.replace(/^the call needs /, "this needs "));
}

function sentence(text: string): string {
  // Only a plain word is capitalized, since a message may begin with a name.
  const begun = text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
  return /[.?]$/.test(begun) ? begun : `${begun}.`;
}

export function failure(error: unknown): HTMLElement {
  const message = withCode(explain(error));
  if (hasReason(error, "FORBIDDEN")) return h("div", { class: "notice", role: "alert" }, icon("lock"), h("span", {}, h("strong", {}, "Not allowed: "), message));
  return h("div", { class: "notice bad", role: "alert" }, h("span", {}, message));
}

/** The broker's messages put commands in backticks. */
function withCode(message: string): Child {
  return message.split(/`(arus [^`]*)`/).map((part, i) => (i % 2 === 1 ? h("code", {}, part) : part));
}
