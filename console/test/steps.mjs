// Steps that the tests share.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";

export const press = (scope, name) => scope.getByRole("button", { name, exact: true }).click();
export const type = (scope, label, text) => scope.getByLabel(label, { exact: true }).fill(text);
export const see = (scope, text) => scope.getByText(text, { exact: true }).first().waitFor();
export const seeStat = (page, label, value) => page.locator(`.stats > div:has(dt:text-is("${label}")):has(.value:text-is("${value}"))`).waitFor();
export const numbered = (count, make) => Array.from({ length: count }, (_, i) => make(i));

/** Text that would run a script or make an element if a page took it for HTML. */
export const markup = (name) => `<img src=x onerror="alert('${name}')"><b>${name}</b>`;

export async function assertNoMarkup(page) {
  assert.equal(await page.locator(":is(main, dialog) :is(img, b:not(.key b))").count(), 0);
}

/** Creates a topic with these records. */
export async function fill(client, topic, records, config) {
  await client.admin.createTopic({ name: topic, config });
  await send(client, topic, records);
}

export async function send(client, topic, records) {
  const producer = await client.producer({ topic });
  await Promise.all(records.map((record) => producer.send(record)));
  await producer.close();
}

/** The static token of a principal that {@link rulesOf} defines. */
export const tokenOf = (name) => `${name}-0123456789abcdef`;

/** Access rules in which "ops" may do anything, and each other name is a static token with these grants. */
export function rulesOf(grantsByName) {
  const ops = [{ allow: ["admin", "produce", "consume"], topics: ["*"], groups: ["*"], cluster: true }];
  const all = Object.entries({ ops, ...grantsByName });
  return {
    tokens: all.map(([name]) => ({ name, sha256: createHash("sha256").update(tokenOf(name)).digest("hex") })),
    grants: all.flatMap(([name, grants]) => grants.map((grant) => ({ to: [`token:${name}`], ...grant }))),
  };
}

export async function signIn(page, token) {
  await type(page, "Token", token);
  await press(page.locator("form"), "Sign in");
}
