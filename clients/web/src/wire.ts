// The protocol's messages that the admin calls take and give, and their enums.
export type * from "./gen/arus/v1/admin_pb.js";
export type * from "./gen/arus/v1/cluster_pb.js";
export type * from "./gen/arus/v1/error_pb.js";
export type * from "./gen/arus/v1/filter_pb.js";
export type * from "./gen/arus/v1/group_pb.js";
export type * from "./gen/arus/v1/record_pb.js";
export type * from "./gen/arus/v1/schedule_pb.js";
export type * from "./gen/arus/v1/topic_pb.js";
export type * from "./gen/arus/v1/transaction_pb.js";
export { BrokerState } from "./gen/arus/v1/cluster_pb.js";
export { Reason } from "./gen/arus/v1/error_pb.js";
export { GroupMode } from "./gen/arus/v1/group_pb.js";
export { Edge } from "./gen/arus/v1/record_pb.js";
export { Partitioner } from "./gen/arus/v1/topic_pb.js";
export { TransactionState } from "./gen/arus/v1/transaction_pb.js";
