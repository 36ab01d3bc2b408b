// Runs transactions for a test. The web client has no transactional producer, so these are plain calls in JSON.
import assert from "node:assert/strict";

/** Opens a producer's name. Its sends go to its current transaction, and a commit or an abort moves it on to the next. */
export async function openProducer(url, name, token) {
  const call = async (method, request) => {
    const headers = { "content-type": "application/json", ...(token && { authorization: `Bearer ${token}` }) };
    const response = await fetch(`${url}/arus.v1.BrokerService/${method}`, { method: "POST", headers, body: JSON.stringify(request) });
    const text = await response.text();
    assert.ok(response.ok, text);
    return JSON.parse(text);
  };
  const { transaction, checkpoint } = await call("OpenProducer", { name, timeout: "600s" });
  const end = async (method, request) => {
    await call(method, { transaction, ...request });
    transaction.number = Number(transaction.number) + 1;
  };
  return {
    checkpoint,
    send: (topic, partition, ...values) => call("Publish", { topic, partition, transaction, records: values.map((value) => ({ value })) }),
    commit: (next) => end("CommitTransaction", { checkpoint: next && btoa(next) }),
    abort: () => end("AbortTransaction"),
  };
}
