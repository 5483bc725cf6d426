/* Names come from a hostile guest and may be pasted into a shell, hence the strict alphabets. */
#include "engine/advice.h"

#include <ctype.h>
#include <string.h>

#define LEAD_IN "To install it, run: hutch env add "
#define NPM_FLAG "--npm "
#define MAX_NAME_SIZE 100

static const struct {
    const char *module;
    const char *distribution;
} python_names[] = {
    {"attr", "attrs"},
    {"barcode", "python-barcode"},
    {"Bio", "biopython"},
    {"bs4", "beautifulsoup4"},
    {"bson", "pymongo"},
    {"cairo", "pycairo"},
    {"Crypto", "pycryptodome"},
    {"Cryptodome", "pycryptodomex"},
    {"cv2", "opencv-python-headless"},
    {"dateutil", "python-dateutil"},
    {"dns", "dnspython"},
    {"docx", "python-docx"},
    {"dotenv", "python-dotenv"},
    {"faiss", "faiss-cpu"},
    {"fitz", "pymupdf"},
    {"fpdf", "fpdf2"},
    {"git", "GitPython"},
    {"github", "PyGithub"},
    {"google.genai", "google-genai"},
    {"google.protobuf", "protobuf"},
    {"googleapiclient", "google-api-python-client"},
    {"grpc", "grpcio"},
    {"imblearn", "imbalanced-learn"},
    {"jose", "python-jose"},
    {"jwt", "PyJWT"},
    {"kafka", "kafka-python"},
    {"magic", "python-magic"},
    {"markdown_it", "markdown-it-py"},
    {"mpl_toolkits", "matplotlib"},
    {"mysql", "mysql-connector-python"},
    {"MySQLdb", "mysqlclient"},
    {"nacl", "PyNaCl"},
    {"odf", "odfpy"},
    {"OpenSSL", "pyOpenSSL"},
    {"osgeo", "GDAL"},
    {"pdfminer", "pdfminer.six"},
    {"PIL", "pillow"},
    {"pkg_resources", "setuptools"},
    {"pptx", "python-pptx"},
    {"psycopg2", "psycopg2-binary"},
    {"pylab", "matplotlib"},
    {"pywt", "PyWavelets"},
    {"ruamel", "ruamel.yaml"},
    {"serial", "pyserial"},
    {"skimage", "scikit-image"},
    {"sklearn", "scikit-learn"},
    {"slugify", "python-slugify"},
    {"socks", "PySocks"},
    {"tabula", "tabula-py"},
    {"umap", "umap-learn"},
    {"websocket", "websocket-client"},
    {"yaml", "PyYAML"},
    {"z3", "z3-solver"},
    {"zmq", "pyzmq"},
};

/*
 * Standard modules that a Python may lack (optional, removed, newer, Windows' or Python 2's), and
 * namespaces that many packages share. A package of such a name would be a stranger's.
 */
static const char not_on_index[] =
    "aifc annotationlib asynchat asyncore audioop binhex bz2 cgi cgitb chunk compression crypt "
    "ctypes curses dbm distutils ensurepip formatter graphlib idlelib imghdr imp lib2to3 lzma "
    "mailcap msilib msvcrt nis nntplib nt ossaudiodev parser pipes profiling readline smtpd sndhdr "
    "spwd sqlite3 ssl sunau symbol telnetlib test tkinter tomllib turtle turtledemo uu venv winreg "
    "winsound xdrlib zlib zoneinfo "
    "BaseHTTPServer commands ConfigParser Cookie cookielib copy_reg cPickle cStringIO exceptions "
    "HTMLParser httplib md5 Queue sets SimpleHTTPServer SocketServer StringIO thread urllib2 "
    "urlparse xmlrpclib "
    "azure backports google";

static bool is_made_of(struct span name, const char *punctuation)
{
    if (name.size == 0 || name.size > MAX_NAME_SIZE || !isalnum((unsigned char)name.data[0]))
        return false;
    for (size_t i = 0; i < name.size; i++)
        if (!isalnum((unsigned char)name.data[i]) &&
            (name.data[i] == '\0' || !strchr(punctuation, name.data[i])))
            return false;
    return true;
}

/* What follows the opening up to a single quote, if the text starts that way. */
static struct span quoted_after(struct span text, const char *opening)
{
    if (!span_starts_with(text, opening))
        return (struct span){0};
    text = span_from(text, strlen(opening));
    const char *end = memchr(text.data, '\'', text.size);
    return (struct span){text.data, end ? (size_t)(end - text.data) : 0};
}

static struct span missing_module(const struct run_result *result)
{
    struct span type = buffer_span(&result->error_type);
    struct span module = {0};
    if (span_is(type, "ModuleNotFoundError"))
        module = quoted_after(buffer_span(&result->error_message), "No module named '");
    else if (!span_is(type, "ImportError"))
        return module;
    /* Libraries such as pandas put the error in their own words, and chain the original. */
    struct span lines = module.size == 0 ? buffer_span(&result->traceback) : (struct span){0};
    for (struct span line; span_split(&lines, '\n', &line);)
        if (span_starts_with(line, "ModuleNotFoundError: No module named '"))
            module = quoted_after(line, "ModuleNotFoundError: No module named '");
    return module;
}

static struct span python_package(const struct run_result *result)
{
    struct span module = missing_module(result);
    for (size_t i = 0; i < COUNT(python_names); i++)
        if (span_is(module, python_names[i].module))
            return span_of(python_names[i].distribution);
    /* Python names the first part that it cannot find, so a dot means that the package is there. */
    bool is_package = is_made_of(module, "_") && module.data[module.size - 1] != '_' &&
                      !span_list_has(span_of(not_on_index), ' ', module);
    return is_package ? module : (struct span){0};
}

/* "@scope/name" or "name", without any path that follows. */
static struct span npm_name(struct span specifier)
{
    struct span rest = specifier;
    struct span part = {0};
    (void)span_split(&rest, '/', &part);
    if (span_starts_with(part, "@") &&
        !(is_made_of(span_from(part, 1), "._-") && span_split(&rest, '/', &part)))
        return (struct span){0};
    if (!is_made_of(part, "._-"))
        return (struct span){0};
    return (struct span){specifier.data, (size_t)(part.data + part.size - specifier.data)};
}

static struct span npm_package(const struct run_result *result)
{
    struct span message = buffer_span(&result->error_message);
    struct span specifier = quoted_after(message, "Cannot find module '");
    return npm_name(specifier.size > 0 ? specifier
                                       : quoted_after(message, "Cannot find package '"));
}

void advice_add(struct run_result *result, enum language language, const char *environment)
{
    struct span package = language == LANGUAGE_PYTHON       ? python_package(result)
                          : language == LANGUAGE_JAVASCRIPT ? npm_package(result)
                                                            : (struct span){0};
    if (package.size == 0)
        return;
    AUTO(buffer_drop) struct buffer line = {0};
    buffer_printf(&line, "\n" LEAD_IN "%s %s%.*s", environment,
                  language == LANGUAGE_JAVASCRIPT ? NPM_FLAG : "", (int)package.size, package.data);
    buffer_add_span(&result->error_message, buffer_span(&line));
}

struct span advice_in(struct span message)
{
    const char *last_break = message.size > 0 ? memrchr(message.data, '\n', message.size) : NULL;
    struct span line = span_from(message, last_break ? (size_t)(last_break + 1 - message.data) : 0);
    if (!span_starts_with(line, LEAD_IN))
        return (struct span){0};
    struct span package = span_from(line, strlen(LEAD_IN));
    struct span environment = {0};
    (void)span_split(&package, ' ', &environment);
    if (span_starts_with(package, NPM_FLAG))
        package = span_from(package, strlen(NPM_FLAG));
    bool is_exact = is_made_of(environment, "._-") && package.size > 0 &&
                    npm_name(package).size == package.size;
    return is_exact ? line : (struct span){0};
}
