// A page that calls the broker with Google's grpc-web, as the stubs of protoc-gen-grpc-web do.
import { create, fromBinary, toBinary } from "@bufbuild/protobuf";
import { GrpcWebClientBase, MethodDescriptor, MethodType } from "grpc-web";
import { BrokerService } from "../dist/gen/arus/v1/broker_pb.js";

const url = new URLSearchParams(location.search).get("broker");

/** The arguments that a generated stub gives the library for a call. */
function callArguments(name, request, metadata) {
  const method = BrokerService.method[name];
  const path = `/${BrokerService.typeName}/${method.name}`;
  const type = method.methodKind === "unary" ? MethodType.UNARY : MethodType.SERVER_STREAMING;
  const serialize = (message) => toBinary(method.input, create(method.input, message));
  const deserialize = (bytes) => fromBinary(method.output, bytes);
  return [url + path, request, metadata, new MethodDescriptor(path, type, Object, Object, serialize, deserialize)];
}

globalThis.stub = (format, metadata) => {
  const client = new GrpcWebClientBase({ format });
  return {
    call: (name, request) => client.unaryCall(...callArguments(name, request, metadata)),
    stream: (name, request) => client.serverStreaming(...callArguments(name, request, metadata)),
  };
};
