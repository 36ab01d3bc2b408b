import assert from "node:assert/strict";
import { REMOTE_NAME } from "../../clients/web/test/browser.js";
import { scene } from "./stage.mjs";
import { fill, press, rulesOf, see, signIn, tokenOf } from "./steps.mjs";

const rules = rulesOf({ clerk: [{ allow: ["consume"], topics: ["orders"] }] });

scene("a token signs in, gets what it is granted, and is forgotten", { rules, token: tokenOf("ops"), refusals: [401, 403] }, async ({ page, client, open }) => {
  await fill(client, "orders", [{ value: "2 coffees" }]);
  await open("/topics/orders");
  await signIn(page, "wrong-0123456789abcdef");
  await page.getByRole("alert").waitFor();
  await signIn(page, tokenOf("clerk"));
  await see(page, "token:clerk");
  await see(page, "2 coffees");
  await page.reload();
  await see(page, "2 coffees");
  assert.ok(!page.url().includes(tokenOf("clerk")));

  await open("/topics/payments");
  await page.getByRole("alert").getByText("Not allowed").waitFor();

  await press(page, "Sign out");
  await page.getByLabel("Token").waitFor();
  assert.deepEqual(await page.evaluate(() => [sessionStorage.length, localStorage.length, document.cookie]), [0, 0, ""]);
});

scene("off loopback and with no TLS, a token is sent only if the user allows it", { rules, token: tokenOf("ops"), refusals: [401] }, async ({ page, url, client }) => {
  await fill(client, "orders", [{ value: "2 coffees" }]);
  let tokensSent = 0;
  page.on("request", (request) => request.headers().authorization && tokensSent++);
  await page.goto(`${url.replace("127.0.0.1", REMOTE_NAME)}/#/topics/orders`);
  await signIn(page, `${tokenOf("clerk")}\u200b`);
  await page.getByRole("alert").getByText("would travel in the clear").waitFor();
  assert.equal(tokensSent, 0);

  await page.getByRole("checkbox").check();
  await press(page.locator("form"), "Sign in");
  await see(page, "2 coffees");
  await page.reload();
  await see(page, "2 coffees");
});
