import { fromBinary, toBinary } from "@bufbuild/protobuf";
import { DescribeGroupResponseSchema } from "../dist/gen/arus/v1/admin_pb.js";

/** Returns an encoded reply to DescribeGroup as it would be if Kafka's clients had joined the group. */
export function asKafkaGroup(encoded) {
  const reply = fromBinary(DescribeGroupResponseSchema, encoded);
  reply.summary.group.kafkaProtocol = "classic";
  return Buffer.from(toBinary(DescribeGroupResponseSchema, reply));
}
