#include "isolation/wasm/host/tls.h"

#include <dlfcn.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

#define MAX_ORDER (4 * MIB)
/* Of records that wait in either direction. */
#define MAX_WAITING (4 * MIB)
#define MAX_READ (64 * KIB)
/* Beyond OpenSSL's own codes. */
#define CERTIFICATE_REFUSED 100

/* Loaded rather than linked, as a sandbox may not see the folder that Hutch was built against. */
/* clang-format off */
#define OPENSSL_FUNCTIONS(X)                                                                       \
    X(BIO_ctrl) X(BIO_free) X(BIO_new) X(BIO_new_mem_buf) X(BIO_read) X(BIO_s_mem) X(BIO_write)    \
    X(ERR_clear_error) X(ERR_peek_last_error) X(ERR_reason_error_string) X(EVP_PKEY_free)          \
    X(OPENSSL_init_ssl) X(PEM_read_bio_PrivateKey) X(PEM_read_bio_X509) X(SSL_CIPHER_get_bits)     \
    X(SSL_CIPHER_get_name) X(SSL_CTX_new) X(SSL_ctrl) X(SSL_do_handshake) X(SSL_free)              \
    X(SSL_get0_alpn_selected) X(SSL_get0_param) X(SSL_get0_peer_certificate)                       \
    X(SSL_get_current_cipher) X(SSL_get_error) X(SSL_get_verify_result) X(SSL_get_version)         \
    X(SSL_new) X(SSL_pending) X(SSL_read) X(SSL_set_alpn_protos) X(SSL_set_bio)                    \
    X(SSL_set_cipher_list) X(SSL_set_connect_state) X(SSL_set_options) X(SSL_set_verify)           \
    X(SSL_shutdown) X(SSL_use_PrivateKey) X(SSL_use_certificate) X(SSL_write) X(TLS_client_method) \
    X(X509_STORE_add_cert) X(X509_STORE_free) X(X509_STORE_new) X(X509_VERIFY_PARAM_set1_host)     \
    X(X509_VERIFY_PARAM_set1_ip_asc) X(X509_VERIFY_PARAM_set_flags)                                \
    X(X509_VERIFY_PARAM_set_hostflags) X(X509_free) X(X509_verify_cert_error_string) X(i2d_X509)
/* clang-format on */

static struct {
#define AS_MEMBER(name) __typeof__(name) *(name);
    OPENSSL_FUNCTIONS(AS_MEMBER)
#undef AS_MEMBER
    bool is_loaded;
    SSL_CTX *context;
    /* Reading a bundle takes longer than a handshake, so the last is kept. */
    struct buffer trusted;
    X509_STORE *store;
} openssl;

struct tls {
    SSL *ssl;
    BIO *incoming; /* the connection owns both */
    BIO *outgoing;
    struct buffer answer;
    bool has_begun;
};

struct settings {
    uint32_t verifies;
    uint32_t verify_flags;
    uint32_t host_flags;
    uint32_t oldest_version; /* zero for no bound */
    uint32_t newest_version;
    uint32_t options;
};

void tls_load(void)
{
    void *library = dlopen("libssl.so.3", RTLD_LAZY | RTLD_LOCAL);
    bool found = library;
#define FIND(name) found = found && (openssl.name = dlsym(library, #name));
    OPENSSL_FUNCTIONS(FIND)
#undef FIND
    openssl.is_loaded = found;
}

struct tls *tls_new(void)
{
    if (openssl.is_loaded && !openssl.context &&
        openssl.OPENSSL_init_ssl(OPENSSL_INIT_NO_LOAD_CONFIG, NULL))
        openssl.context = openssl.SSL_CTX_new(openssl.TLS_client_method());
    SSL *ssl = openssl.context ? openssl.SSL_new(openssl.context) : NULL;
    if (!ssl)
        return NULL;
    struct tls *tls = NEW(struct tls);
    *tls = (struct tls){.ssl = ssl,
                        .incoming = openssl.BIO_new(openssl.BIO_s_mem()),
                        .outgoing = openssl.BIO_new(openssl.BIO_s_mem())};
    openssl.SSL_set_bio(ssl, tls->incoming, tls->outgoing);
    openssl.SSL_set_connect_state(ssl);
    openssl.SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL);
    return tls;
}

void tls_free(struct tls *tls)
{
    openssl.SSL_free(tls->ssl);
    buffer_drop(&tls->answer);
    free(tls);
}

static void bio_drop(BIO **bio)
{
    (void)openssl.BIO_free(*bio);
}

static size_t waiting_in(BIO *bio)
{
    return (size_t)openssl.BIO_ctrl(bio, BIO_CTRL_PENDING, 0, NULL);
}

static int status_of(bool done)
{
    return done ? SSL_ERROR_NONE : SSL_ERROR_SSL;
}

static int outcome_of(struct tls *tls, int result)
{
    return result > 0 ? SSL_ERROR_NONE : openssl.SSL_get_error(tls->ssl, result);
}

/* The empty passwords keep OpenSSL from asking a terminal for one. */
static X509 *next_certificate(BIO *text)
{
    return openssl.PEM_read_bio_X509(text, NULL, NULL, "");
}

static int trust(struct tls *tls, struct span bundle)
{
    if (!openssl.store || !span_equals(bundle, buffer_span(&openssl.trusted))) {
        AUTO(bio_drop) BIO *text = openssl.BIO_new_mem_buf(bundle.data, (int)bundle.size);
        openssl.X509_STORE_free(openssl.store);
        openssl.store = openssl.X509_STORE_new();
        for (X509 *certificate; (certificate = next_certificate(text));) {
            (void)openssl.X509_STORE_add_cert(openssl.store, certificate);
            openssl.X509_free(certificate);
        }
        buffer_truncate(&openssl.trusted, 0);
        buffer_add_span(&openssl.trusted, bundle);
    }
    return status_of(openssl.SSL_ctrl(tls->ssl, SSL_CTRL_SET_VERIFY_CERT_STORE, 1, openssl.store));
}

static int identify(struct tls *tls, struct span chain_and_key)
{
    AUTO(bio_drop)
    BIO *chain = openssl.BIO_new_mem_buf(chain_and_key.data, (int)chain_and_key.size);
    AUTO(bio_drop) BIO *keys = openssl.BIO_new_mem_buf(chain_and_key.data, (int)chain_and_key.size);
    X509 *certificate = next_certificate(chain);
    bool done = certificate && openssl.SSL_use_certificate(tls->ssl, certificate) == 1;
    for (openssl.X509_free(certificate); done && (certificate = next_certificate(chain));
         openssl.X509_free(certificate))
        done = openssl.SSL_ctrl(tls->ssl, SSL_CTRL_CHAIN_CERT, 1, certificate);
    EVP_PKEY *key = done ? openssl.PEM_read_bio_PrivateKey(keys, NULL, NULL, "") : NULL;
    done = key && openssl.SSL_use_PrivateKey(tls->ssl, key) == 1;
    openssl.EVP_PKEY_free(key);
    return status_of(done);
}

static int configure(struct tls *tls, struct span bytes)
{
    struct settings settings;
    if (bytes.size != sizeof settings)
        return SSL_ERROR_SSL;
    memcpy(&settings, bytes.data, sizeof settings);
    X509_VERIFY_PARAM *checks = openssl.SSL_get0_param(tls->ssl);
    openssl.SSL_set_verify(tls->ssl, settings.verifies ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    openssl.X509_VERIFY_PARAM_set_hostflags(checks, settings.host_flags);
    (void)openssl.SSL_set_options(tls->ssl,
                                  settings.options & (SSL_OP_NO_SSL_MASK | SSL_OP_NO_TICKET));
    return status_of(
        openssl.X509_VERIFY_PARAM_set_flags(checks, settings.verify_flags) &&
        openssl.SSL_ctrl(tls->ssl, SSL_CTRL_SET_MIN_PROTO_VERSION, settings.oldest_version, NULL) &&
        openssl.SSL_ctrl(tls->ssl, SSL_CTRL_SET_MAX_PROTO_VERSION, settings.newest_version, NULL));
}

static int announce_name(struct tls *tls, struct span name)
{
    AUTO(string_drop) char *text = span_copy(name);
    return status_of(
        openssl.SSL_ctrl(tls->ssl, SSL_CTRL_SET_TLSEXT_HOSTNAME, TLSEXT_NAMETYPE_host_name, text));
}

static int expect_name(struct tls *tls, struct span name)
{
    AUTO(string_drop) char *text = span_copy(name);
    X509_VERIFY_PARAM *checks = openssl.SSL_get0_param(tls->ssl);
    return status_of(name.size > 0 && !span_has_nul(name) &&
                     (openssl.X509_VERIFY_PARAM_set1_ip_asc(checks, text) ||
                      openssl.X509_VERIFY_PARAM_set1_host(checks, text, name.size)));
}

static int offer_protocols(struct tls *tls, struct span list)
{
    return status_of(openssl.SSL_set_alpn_protos(tls->ssl, (const unsigned char *)list.data,
                                                 (unsigned)list.size) == 0);
}

static int offer_ciphers(struct tls *tls, struct span list)
{
    AUTO(string_drop) char *text = span_copy(list);
    return status_of(openssl.SSL_set_cipher_list(tls->ssl, text));
}

/* No records means that the connection has ended. */
static int take_records(struct tls *tls, struct span records)
{
    if (records.size == 0)
        return status_of(openssl.BIO_ctrl(tls->incoming, BIO_C_SET_BUF_MEM_EOF_RETURN, 0, NULL));
    return status_of(waiting_in(tls->incoming) < MAX_WAITING &&
                     openssl.BIO_write(tls->incoming, records.data, (int)records.size) > 0);
}

static int give_records(struct tls *tls, UNUSED struct span nothing)
{
    size_t size = waiting_in(tls->outgoing);
    int got = openssl.BIO_read(tls->outgoing, buffer_reserve(&tls->answer, size), (int)size);
    buffer_commit(&tls->answer, got > 0 ? (size_t)got : 0);
    return SSL_ERROR_NONE;
}

static int shake_hands(struct tls *tls, UNUSED struct span nothing)
{
    return outcome_of(tls, openssl.SSL_do_handshake(tls->ssl));
}

static int read_plain(struct tls *tls, struct span number)
{
    uint32_t size = 0;
    memcpy(&size, number.data, number.size < sizeof size ? number.size : sizeof size);
    size = size < MAX_READ ? size : MAX_READ;
    int got = openssl.SSL_read(tls->ssl, buffer_reserve(&tls->answer, size), (int)size);
    buffer_commit(&tls->answer, got > 0 ? (size_t)got : 0);
    return outcome_of(tls, got);
}

static int write_plain(struct tls *tls, struct span bytes)
{
    if (waiting_in(tls->outgoing) >= MAX_WAITING)
        return SSL_ERROR_WANT_WRITE;
    return outcome_of(tls, openssl.SSL_write(tls->ssl, bytes.data, (int)bytes.size));
}

static int say_goodbye(struct tls *tls, UNUSED struct span nothing)
{
    int result = openssl.SSL_shutdown(tls->ssl);
    return result == 0 ? SSL_ERROR_WANT_READ : outcome_of(tls, result);
}

/* Separated by spaces: unread bytes, version, cipher, its bits, and the application's protocol. */
static int describe(struct tls *tls, UNUSED struct span nothing)
{
    const SSL_CIPHER *cipher = openssl.SSL_get_current_cipher(tls->ssl);
    const unsigned char *protocol = NULL;
    unsigned size = 0;
    openssl.SSL_get0_alpn_selected(tls->ssl, &protocol, &size);
    buffer_printf(&tls->answer, "%d %s %s %d %.*s", openssl.SSL_pending(tls->ssl),
                  openssl.SSL_get_version(tls->ssl), openssl.SSL_CIPHER_get_name(cipher),
                  openssl.SSL_CIPHER_get_bits(cipher, NULL), (int)size,
                  size > 0 ? (const char *)protocol : "");
    return SSL_ERROR_NONE;
}

static int show_certificate(struct tls *tls, UNUSED struct span nothing)
{
    const X509 *certificate = openssl.SSL_get0_peer_certificate(tls->ssl);
    int size = certificate ? openssl.i2d_X509(certificate, NULL) : 0;
    if (size > 0) {
        unsigned char *room = (unsigned char *)buffer_reserve(&tls->answer, (size_t)size);
        buffer_commit(&tls->answer,
                      openssl.i2d_X509(certificate, &room) == size ? (size_t)size : 0);
    }
    return SSL_ERROR_NONE;
}

#define SETTING_ORDERS "TKSNEAC"
#define DRIVING_ORDERS "HRWG"

static int (*const orders[UINT8_MAX + 1])(struct tls *tls, struct span argument) = {
    ['T'] = trust,        ['K'] = identify,        ['S'] = configure,        ['N'] = announce_name,
    ['E'] = expect_name,  ['A'] = offer_protocols, ['C'] = offer_ciphers,    ['<'] = take_records,
    ['>'] = give_records, ['H'] = shake_hands,     ['R'] = read_plain,       ['W'] = write_plain,
    ['G'] = say_goodbye,  ['D'] = describe,        ['P'] = show_certificate,
};

static int explain(struct tls *tls)
{
    unsigned long error = openssl.ERR_peek_last_error();
    long verdict = openssl.SSL_get_verify_result(tls->ssl);
    if (ERR_GET_REASON(error) == SSL_R_CERTIFICATE_VERIFY_FAILED) {
        buffer_printf(&tls->answer, "%ld %s", verdict,
                      openssl.X509_verify_cert_error_string(verdict));
        return CERTIFICATE_REFUSED;
    }
    buffer_add_text(&tls->answer, openssl.ERR_reason_error_string(error) ?: "unknown error");
    return ERR_GET_REASON(error) == SSL_R_UNEXPECTED_EOF_WHILE_READING ? SSL_ERROR_SYSCALL
                                                                       : SSL_ERROR_SSL;
}

const struct buffer *tls_obey(struct tls *tls, struct span order)
{
    uint8_t name = order.size > 0 && order.size <= MAX_ORDER ? (uint8_t)order.data[0] : 0;
    buffer_truncate(&tls->answer, 0);
    buffer_add(&tls->answer, "", 1);
    openssl.ERR_clear_error();
    /* OpenSSL does not expect its keys and settings to be replaced under a handshake. */
    bool is_allowed = orders[name] && !(tls->has_begun && strchr(SETTING_ORDERS, name));
    tls->has_begun |= is_allowed && strchr(DRIVING_ORDERS, name);
    int status = is_allowed ? orders[name](tls, span_from(order, 1)) : SSL_ERROR_SSL;
    status = status == SSL_ERROR_SSL ? explain(tls) : status;
    tls->answer.data[0] = (char)status;
    return &tls->answer;
}
