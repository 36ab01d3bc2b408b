package io.arusmq.internal;

import static java.nio.charset.StandardCharsets.UTF_16BE;
import static java.nio.charset.StandardCharsets.UTF_16LE;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.cert.X509Certificate;
import java.util.List;
import okhttp3.tls.HeldCertificate;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class SavedTextTest {
  private static final String MARK = "\ufeff";

  private static List<byte[]> waysToSave(String text) {
    String windows = MARK + text.replace("\n", "\r\n");
    return List.of(
        text.getBytes(UTF_8),
        windows.getBytes(UTF_8),
        windows.getBytes(UTF_16LE),
        windows.getBytes(UTF_16BE),
        text.replace("\n", "\r").getBytes(UTF_8),
        ("  " + text.replace("\n", "\u00a0\u200b\n  ")).getBytes(UTF_8));
  }

  @Test
  void aTokenIsTheSameHoweverItWasSaved(@TempDir Path folder) throws IOException {
    Path file = folder.resolve("token");
    for (byte[] saved : waysToSave("sesame\n")) {
      Files.write(file, saved);
      assertEquals("sesame", TokenSource.file(file).get());
    }
    Files.writeString(file, "ses\u200bame");
    assertThrows(IllegalArgumentException.class, TokenSource.file(file)::get);
  }

  @Test
  void certificatesAndKeysAreTheSameHoweverTheyWereSaved(@TempDir Path folder) throws IOException {
    HeldCertificate first = new HeldCertificate.Builder().build();
    HeldCertificate second = new HeldCertificate.Builder().build();
    X509Certificate[] both = {first.certificate(), second.certificate()};
    Path file = folder.resolve("pem");
    for (byte[] saved : waysToSave(first.certificatePem() + second.certificatePem())) {
      Files.write(file, saved);
      assertArrayEquals(both, Pem.certificates(file));
    }
    Files.writeString(file, first.certificatePem().strip() + MARK + second.certificatePem());
    assertArrayEquals(both, Pem.certificates(file));

    for (byte[] saved : waysToSave(first.privateKeyPkcs8Pem())) {
      Files.write(file, saved);
      assertEquals(first.keyPair().getPrivate(), Pem.key(file));
    }
  }
}
