version: v2
modules:
  # The contract with clients.
  - path: proto
    lint:
      use: [STANDARD, COMMENTS]
    breaking:
      use: [FILE]
  # What the broker keeps in Pebble and in its own Raft logs.
  - path: internal/stored
    lint:
      use: [BASIC, COMMENTS]
      except: [PACKAGE_DIRECTORY_MATCH]
    # Only the bytes are promised. Names are held too, or two fields could swap numbers unseen.
    breaking:
      use: [WIRE_JSON, MESSAGE_NO_DELETE]
  # What brokers say to each other.
  - path: replication/peerpb
    lint:
      use: [BASIC, COMMENTS]
      except: [PACKAGE_DIRECTORY_MATCH]
    breaking:
      use: [WIRE_JSON, MESSAGE_NO_DELETE, SERVICE_NO_DELETE, RPC_NO_DELETE]
