package io.arusmq.internal;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.stream.Collectors.joining;

import io.grpc.util.CertificateUtils;
import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.PrivateKey;
import java.security.cert.CertificateException;
import java.security.cert.X509Certificate;
import java.util.List;
import javax.net.ssl.TrustManager;
import javax.net.ssl.TrustManagerFactory;

/** Reads PEM files. One that cannot be used is an IllegalArgumentException that names it. */
public final class Pem {
  private Pem() {}

  /** Returns trust managers that trust only the authorities in a file. */
  public static List<TrustManager> trusting(Path file) {
    try {
      KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
      store.load(null, null);
      for (X509Certificate authority : certificates(file)) {
        store.setCertificateEntry("authority-" + store.size(), authority);
      }
      return trusting(store);
    } catch (IOException | GeneralSecurityException e) {
      throw new IllegalArgumentException("cannot trust the authorities in " + file + ": " + e, e);
    }
  }

  static List<TrustManager> trusting(KeyStore store) throws GeneralSecurityException {
    var factory = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    factory.init(store);
    return List.of(factory.getTrustManagers());
  }

  static X509Certificate[] certificates(Path file) {
    try (InputStream in = open(file)) {
      X509Certificate[] certificates = CertificateUtils.getX509Certificates(in);
      if (certificates.length == 0) {
        throw new CertificateException("the file is empty");
      }
      return certificates;
    } catch (IOException e) {
      throw unreadable(file, e);
    } catch (CertificateException e) {
      throw new IllegalArgumentException(file + " must hold PEM certificates and nothing else", e);
    }
  }

  static PrivateKey key(Path file) {
    try (InputStream in = open(file)) {
      return CertificateUtils.getPrivateKey(in);
    } catch (IOException e) {
      throw unreadable(file, e);
    } catch (GeneralSecurityException | IllegalArgumentException e) {
      throw new IllegalArgumentException(
          "%s must hold an unencrypted RSA or EC key that starts with BEGIN PRIVATE KEY; `openssl pkey -in FILE` converts other forms"
              .formatted(file),
          e);
    }
  }

  /** Returns a file as the parsers need it: in UTF-8, with nothing around the text of a line. */
  private static InputStream open(Path file) throws IOException {
    // The file may be several files concatenated, with no line break between them.
    String text = SavedText.read(file).replaceAll("-----\ufeff?-----BEGIN ", "-----\n-----BEGIN ");
    String lines = text.lines().map(SavedText::trim).collect(joining("\n"));
    return new ByteArrayInputStream(lines.getBytes(UTF_8));
  }

  private static IllegalArgumentException unreadable(Path file, IOException e) {
    return new IllegalArgumentException("cannot read " + file + ": " + e, e);
  }
}
