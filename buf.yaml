version: v2
modules:
  # The contract with clients.
  - path: proto
    lint:
      use: [STANDARD, COMMENTS]
  # What the broker keeps in Pebble and in its own Raft logs.
  - path: internal/stored
    lint:
      use: [BASIC, COMMENTS]
      except: [PACKAGE_DIRECTORY_MATCH]
  # What brokers say to each other.
  - path: internal/peerpb
    lint:
      use: [BASIC, COMMENTS]
      except: [PACKAGE_DIRECTORY_MATCH]
breaking:
  use: [FILE]
