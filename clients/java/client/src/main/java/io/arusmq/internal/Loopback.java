package io.arusmq.internal;

import java.net.InetAddress;
import java.net.UnknownHostException;

/** Recognises the hosts that are certainly this machine. */
final class Loopback {
  private static final String OCTET = "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)";

  private Loopback() {}

  /**
   * Returns whether a host is localhost or a loopback address, with IPv6 in brackets. It looks up
   * no name, since that could resolve otherwise a moment later.
   */
  static boolean is(String host) {
    if (!host.startsWith("[")) {
      return host.equalsIgnoreCase("localhost") || host.matches("127(\\." + OCTET + "){3}");
    }
    try {
      return InetAddress.getByName(host).isLoopbackAddress(); // In brackets it is only parsed.
    } catch (UnknownHostException e) {
      return false;
    }
  }
}
