package dev.hutch;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.URI;
import java.net.URISyntaxException;
import java.net.UnixDomainSocketAddress;
import java.nio.channels.Channels;
import java.nio.channels.SocketChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import javax.net.ssl.SSLParameters;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.SSLSocketFactory;
import jdk.net.ExtendedSocketOptions;

/** Either a Unix socket, which needs no key, or a URL. */
record Address(Path socket, URI url, String key) {
  private static final int CONNECT_TIMEOUT_MS = 30_000;
  private static final int MAX_SOCKET_PATH = 100;

  /** Both directions of a connection. Interrupting a thread that waits on it closes it. */
  record Connection(SocketChannel channel, InputStream input, OutputStream output) {}

  static Address ofSocket(Path socket) {
    return new Address(socket, URI.create("http://localhost"), null);
  }

  static Address ofUrl(String url, String key) {
    if (key != null && !key.matches("[ -~]+")) {
      throw new HutchException("the API key has characters that no key has", null);
    }
    String advice = "the server's URL must be like http://127.0.0.1:9385";
    try {
      URI parsed = new URI(url.replaceFirst("/+$", ""));
      if (!url.matches("https?://[!-~&&[^@?#]]+")
          || parsed.getHost() == null
          || parsed.getPort() > 65535) {
        throw new HutchException(advice, null);
      }
      return new Address(null, parsed, key);
    } catch (URISyntaxException e) {
      throw new HutchException(advice, null);
    }
  }

  Connection connect() throws IOException {
    SocketChannel channel = socket == null ? SocketChannel.open() : openSocket();
    try {
      return socket == null ? connectPort(channel) : checkOwner(channel);
    } catch (IOException e) {
      channel.close();
      throw e;
    }
  }

  private SocketChannel openSocket() throws IOException {
    if (socket.toString().getBytes(UTF_8).length <= MAX_SOCKET_PATH) {
      return SocketChannel.open(UnixDomainSocketAddress.of(socket));
    }
    // A socket's address is short, so a long path goes by way of a link.
    Path link = Files.createTempDirectory("hutch").resolve("s");
    try {
      return SocketChannel.open(UnixDomainSocketAddress.of(Files.createSymbolicLink(link, socket)));
    } finally {
      Files.deleteIfExists(link);
      Files.delete(link.getParent());
    }
  }

  private static Connection checkOwner(SocketChannel channel) throws IOException {
    var owner = channel.getOption(ExtendedSocketOptions.SO_PEERCRED).user();
    if (!owner.equals(Files.getOwner(Path.of("/proc/self")))) {
      throw new IOException("it belongs to another user");
    }
    return new Connection(
        channel, Channels.newInputStream(channel), Channels.newOutputStream(channel));
  }

  private Connection connectPort(SocketChannel channel) throws IOException {
    boolean tls = url.getScheme().equals("https");
    int port = url.getPort() >= 0 ? url.getPort() : tls ? 443 : 80;
    Socket stream = channel.socket();
    stream.connect(new InetSocketAddress(url.getHost(), port), CONNECT_TIMEOUT_MS);
    stream.setKeepAlive(true);
    stream.setTcpNoDelay(true);
    if (tls) {
      var factory = (SSLSocketFactory) SSLSocketFactory.getDefault();
      var secure = (SSLSocket) factory.createSocket(stream, url.getHost(), port, true);
      SSLParameters parameters = secure.getSSLParameters();
      parameters.setEndpointIdentificationAlgorithm("HTTPS");
      secure.setSSLParameters(parameters);
      secure.startHandshake();
      stream = secure;
    }
    return new Connection(channel, stream.getInputStream(), stream.getOutputStream());
  }

  @Override
  public String toString() {
    return socket != null ? socket.toString() : url.getAuthority();
  }
}
