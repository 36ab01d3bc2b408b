import { Backoff, onAbort, within } from "./async.js";
import { ArusError, invalid } from "./errors.js";

/** A bearer token, or a function that gives one for each call and stream. An empty one means no credentials. */
export type Token = string | (() => string | Promise<string>);

/** How long a token function may go on returning expired tokens. A cache does that if its clock is a little behind the broker's. */
const REFRESH_WAIT_MS = 3000;
/** Shorter than a call's timeout, so that a hung token function is not reported as a broker that does not answer. */
const FUNCTION_TIMEOUT_MS = 5000;

/** A client's token. No error quotes it, and it is private so that printing a client does not show it. */
export class Credentials {
  readonly #token: Token;
  /** The last token that a call gave up on. Later calls with that token fail as soon as it is refused. */
  #expiredToken: string | undefined;

  constructor(token: Token = "") {
    this.#token = typeof token === "function" ? token : checked(token);
  }

  /**
   * Makes a call with the current token, and repeats it while the broker says that the token has expired. That is
   * safe, because such a call did nothing. Even a fixed token gets a second try, since a change of the broker's rules
   * ends calls with the same error.
   */
  async use<T>(signal: AbortSignal, attempt: (headers: Record<string, string>) => Promise<T>): Promise<T> {
    const waitMs = typeof this.#token === "function" ? REFRESH_WAIT_MS : 0;
    let deadline: number | undefined;
    for (const pause = new Backoff(); ; await pause.wait(signal)) {
      const last = deadline !== undefined && performance.now() >= deadline;
      const token = await this.#current(signal);
      try {
        return await attempt(token ? { authorization: `Bearer ${token}` } : {});
      } catch (error) {
        if (!(error instanceof ArusError) || error.reason !== "TOKEN_EXPIRED") throw error;
        if (last || token === this.#expiredToken) {
          this.#expiredToken = token;
          throw this.#staysExpired(error);
        }
        deadline ??= performance.now() + waitMs;
      }
    }
  }

  async #current(signal: AbortSignal): Promise<string> {
    const source = this.#token;
    if (typeof source === "string") return source;
    const late = () => new ArusError("UNAUTHENTICATED", `the token function gave nothing in ${FUNCTION_TIMEOUT_MS} ms`, { retryable: true });
    return within(FUNCTION_TIMEOUT_MS, late, signal, (scope) => {
      // The function takes no signal, so it is left behind if it hangs.
      const aborted = new Promise<never>((_, reject) => onAbort(scope, reject));
      return Promise.race([aborted, ask(source)]);
    });
  }

  /** The error for a token that stays expired. It is not retryable, so that it ends every loop that reconnects or resends. */
  #staysExpired(cause: ArusError): ArusError {
    const message =
      typeof this.#token === "function"
        ? `the token function has given only expired tokens for ${REFRESH_WAIT_MS} ms; have it fetch a fresh one, and check the clocks`
        : this.#token
          ? "the token has expired; give the client a fresh one, or a function that fetches one"
          : cause.message;
    return new ArusError("TOKEN_EXPIRED", message, { cause });
  }
}

/** Whether a token that is sent to this URL would cross a network unencrypted. */
export function exposesTokens(url: string | URL): boolean {
  // URL writes an IP address in one standard form. Browsers keep localhost and its subdomains on loopback.
  const { protocol, hostname } = new URL(url);
  const loopback = /^127(\.\d+){3}$/.test(hostname) || hostname === "[::1]" || /(^|\.)localhost$/.test(hostname);
  return protocol !== "https:" && !loopback;
}

async function ask(source: () => string | Promise<string>): Promise<string> {
  let token: unknown;
  try {
    token = await source();
  } catch (cause) {
    throw new ArusError("UNAUTHENTICATED", `the token function failed: ${String(cause)}`, { cause });
  }
  return checked(token);
}

/** Validates and trims a token. The browser would refuse a bad header value too, but its error might quote the token. */
function checked(token: unknown): string {
  if (typeof token !== "string") throw invalid(`the token is of type ${typeof token}; it must be a string`);
  if (token === "") return token;
  // A token that was pasted or read from a file may have white space or invisible characters around it.
  const trimmed = /^[\s\p{Cf}]*([!-~]+)[\s\p{Cf}]*$/u.exec(token)?.[1];
  if (!trimmed) throw invalid('the token must be printable ASCII; look for a space, a line break or a leading "Bearer"');
  return trimmed;
}
