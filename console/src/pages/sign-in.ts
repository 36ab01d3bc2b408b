import { PLAINTEXT } from "../api.js";
import { type Child, h, patch } from "../ui/dom.js";
import { failure } from "../ui/errors.js";
import { field, form, input, submitButton } from "../ui/forms.js";
import { icon } from "../ui/parts.js";

/** Asks for a token. `refusal` is why the last one was dropped, if one was. */
export function signInPage(signIn: (token: string, allowPlaintextTokens: boolean) => Promise<void>, refusal: unknown): Child {
  document.title = "Sign in · Arus";
  const token = input({ type: "password", required: true });
  const errors = h("div", {}, refusal !== undefined && failure(refusal));
  const allow = h("input", { type: "checkbox" });
  const submit = () => {
    if (PLAINTEXT && !allow.checked) {
      patch(errors, failure(new Error("the token was not sent, because it would travel in the clear; open the console at an https address, or allow that")));
      return;
    }
    signIn(token.value, allow.checked).catch((error) => patch(errors, failure(error)));
  };
  queueMicrotask(() => token.focus());
  return form(
    "card stack sign-in",
    submit,
    icon("lock"),
    h("h1", {}, "Sign in"),
    h("p", {}, "Use a static token or a JWT that the broker's access rules know."),
    field("Token", token, "It is kept in this tab until you sign out or close it."),
    PLAINTEXT && h("label", { class: "check" }, allow, "Send the token in the clear. This page has no TLS, so others on the network could read it."),
    errors,
    submitButton("Sign in"),
  );
}
