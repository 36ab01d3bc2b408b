package io.arusmq.internal;

import io.grpc.util.AdvancedTlsX509KeyManager;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.PrivateKey;
import java.security.Signature;
import java.security.cert.X509Certificate;
import java.util.Arrays;
import javax.net.ssl.KeyManager;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** A certificate and its key in PEM files, which may be renewed while the client runs. */
public final class ClientCertificate {
  private static final Logger LOG = LoggerFactory.getLogger(ClientCertificate.class);

  private final Path chainFile;
  private final Path keyFile;
  private final AdvancedTlsX509KeyManager manager = new AdvancedTlsX509KeyManager();
  private X509Certificate[] chain = {};
  private boolean warned; // of the files as they are now

  /** Reads the files, or throws IllegalArgumentException. */
  public ClientCertificate(Path chainFile, Path keyFile) {
    this.chainFile = chainFile;
    this.keyFile = keyFile;
    load();
  }

  /** Returns a key manager that presents the newest certificate in each handshake. */
  public KeyManager manager() {
    return manager;
  }

  /**
   * Reads the files again. If they are unusable, as they may be halfway through a renewal, the old
   * certificate stays in use.
   */
  public synchronized void refresh() {
    try {
      load();
      warned = false;
    } catch (IllegalArgumentException e) {
      if (!warned) {
        LOG.warn("keeping the old client certificate: {}", e.getMessage());
      }
      warned = true;
    }
  }

  private synchronized void load() {
    X509Certificate[] fresh = Pem.certificates(chainFile);
    if (Arrays.equals(fresh, chain)) {
      return;
    }
    PrivateKey key = Pem.key(keyFile);
    if (!belongTogether(fresh[0], key)) {
      throw new IllegalArgumentException(
          keyFile + " is not the key of the first certificate in " + chainFile);
    }
    manager.updateIdentityCredentials(fresh, key);
    chain = fresh;
  }

  private static boolean belongTogether(X509Certificate certificate, PrivateKey key) {
    try {
      Signature signature =
          Signature.getInstance(
              key.getAlgorithm().equals("EC") ? "SHA256withECDSA" : "SHA256withRSA");
      signature.initSign(key);
      byte[] proof = signature.sign();
      signature.initVerify(certificate.getPublicKey());
      return signature.verify(proof);
    } catch (GeneralSecurityException e) {
      return false; // They differ in kind or size.
    }
  }
}
