#include <stdio.h>
#include <unistd.h>

#include "base/json.h"
#include "engine/installer.h"
#include "unit.h"

static int check(enum language language, const char *spec, struct error *err)
{
    AUTO(package_change_drop) struct package_change change = {0};
    buffer_add_entry(&change.add, spec);
    return package_change_check(language, &change, err);
}

static void assert_refused(enum language language, const char *spec, const char *reason)
{
    struct error err = {0};
    if (check(language, spec, &err) == 0)
        fail_msg("\"%s\" was accepted", spec);
    assert_mentions(err.text, reason);
}

TEST(usual_specs_pass)
{
    static const char *const pip[] = {"pandas",
                                      "Pillow >= 9, <12",
                                      "requests[socks]~=2.31",
                                      "ruamel.yaml; python_version < '3.12'",
                                      "x @ git+https://example.test/x.git@v1",
                                      "https://example.test/x-1-py3-none-any.whl"};
    static const char *const npm[] = {
        "lodash",         "lodash.get@~4.4", "@types/node@>=18 <21",
        "old@npm:new@^1", "x@github:me/x",   "x@https://a.test/x.tgz"};
    for (size_t i = 0; i < COUNT(pip); i++)
        assert_int_equal(check(LANGUAGE_PYTHON, pip[i], &(struct error){0}), 0);
    for (size_t i = 0; i < COUNT(npm); i++)
        assert_int_equal(check(LANGUAGE_JAVASCRIPT, npm[i], &(struct error){0}), 0);
}

TEST(bad_specs_are_explained)
{
    char huge[2000] = {0};
    memset(huge, 'a', sizeof huge - 1);
    for (enum language language = LANGUAGE_PYTHON; language <= LANGUAGE_JAVASCRIPT; language++) {
        assert_refused(language, "--index-url=http://a.test", "looks like a flag");
        assert_refused(language, " -e", "looks like a flag");
        assert_refused(language, "a\n--pre", "control character");
        assert_refused(language, "a\xff", "UTF-8");
        assert_refused(language, "", "is not a package");
        assert_refused(language, "$(id)", "is not a package");
        assert_refused(language, "./project", "local path");
        assert_refused(language, "/etc", "local path");
        assert_refused(language, "a-1.tar.gz", "local path");
        assert_refused(language, "a@file:///etc", "local path");
        assert_refused(language, "a@git+file:///etc", "local path");
        assert_refused(language, "a@https://me:secret@a.test/a.zip", "holds a login");
        assert_refused(language, huge, "the most is 1000");
    }
    assert_refused(LANGUAGE_PYTHON, "src/project", "local path");
    assert_refused(LANGUAGE_JAVASCRIPT, "@scope", "is not a package");
    assert_refused(LANGUAGE_JAVASCRIPT, "lodash==4", "lodash@4");
}

struct seen {
    struct buffer settings;
    struct buffer hosts;
};

static void seen_drop(struct seen *seen)
{
    buffer_drop(&seen->settings);
    buffer_drop(&seen->hosts);
}

/* Reads the text as the user's pip.conf or .npmrc, with none of this machine's variables. */
static struct seen read_settings(enum language language, struct span text, const char *variable)
{
    FILE *file = tmpfile();
    assert_int_equal(write(fileno(file), text.data, text.size), text.size);
    char path[32];
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", fileno(file));
    char assignment[200];
    (void)snprintf(assignment, sizeof assignment, "%s", variable);
    char **usual = environ;
    environ = NULL;
    (void)putenv(assignment);
    (void)setenv("PIP_CONFIG_FILE", path, 1);
    (void)setenv("NETRC", path, 1);
    (void)setenv("npm_config_userconfig", path, 1);
    (void)setenv("npm_config_globalconfig", "/dev/null", 1);
    AUTO(installer_drop) struct installer *installer = installer_open();
    (void)clearenv();
    /* cmocka reads the form of its report from a variable. */
    environ = usual;
    (void)fclose(file);

    AUTO(run_request_drop) struct run_request request = {0};
    installer_write_request(installer, language, &(struct package_change){0}, &request);
    struct seen seen = {.settings = buffer_take(&request.files[request.file_count - 1].content)};
    struct span hosts = installer_hosts(installer, language);
    for (struct span host; span_split(&hosts, '\0', &host);)
        buffer_printf(&seen.hosts, "%s ", host.data);
    assert_true(json_check(buffer_span(&seen.settings), &hosts, &(struct json_fault){0}));
    return seen;
}

static void assert_setting(const struct seen *seen, const char *name, const char *expected)
{
    struct span value = json_get(buffer_span(&seen->settings), name);
    if (expected ? !json_string_is(value, expected) : value.size > 0)
        fail_msg("%s is wrong in %s", name, seen->settings.data);
}

static const char pip_conf[] = "\xef\xbb\xbf[install]\r\n"
                               "index_url: https://me:p@ss@main.test/simple\r\n"
                               "target = /elsewhere\r\n"
                               "  timeout = 1\r\n"
                               "[global]\r\n"
                               "; a comment\r\n"
                               "index-url = https://overruled.test/\r\n"
                               "extra-index-url =\r\n"
                               "    http://[::1]:81/a\r\n"
                               "    http://extra.test/b\r\n"
                               "proxy = proxy.test:3128\r\n"
                               "find-links =\r\n"
                               "timeout = 5\r\n"
                               "retries = 9\r\n"
                               "[download]\r\n"
                               "timeout = 7\r\n"
                               "machine main.test login me password mine\r\n"
                               "machine bank.test login me password other\r\n";

TEST(pip_settings_follow_pips_order)
{
    AUTO(seen_drop)
    struct seen seen = read_settings(LANGUAGE_PYTHON, span_of(pip_conf), "PIP_RETRIES=0");
    assert_setting(&seen, "index-url", "https://me:p@ss@main.test/simple");
    assert_setting(&seen, "extra-index-url", "http://[::1]:81/a http://extra.test/b");
    assert_setting(&seen, "timeout", "5");
    assert_setting(&seen, "retries", "0");
    assert_setting(&seen, "target", NULL);
    assert_setting(&seen, "netrc", "machine main.test\nlogin me\npassword mine\n");
    assert_text(&seen.hosts, "main.test:443 [::1]:81 extra.test:80 proxy.test:3128 ");
}

static const char npmrc[] = "registry = \"https://main.test/npm/\"\r\n"
                            "@firm:registry=http://firm.test:4873/ ; ours\r\n"
                            "//main.test/npm/:_authToken=${TOKEN}\r\n"
                            "//firm.test:4873/:_authToken=${UNSET}${UNSET?}\\${TOKEN}\r\n"
                            "# proxy=http://unused.test\r\n"
                            "prefix=/elsewhere\r\n"
                            "ignore-scripts=true\r\n"
                            "legacy-peer-deps\r\n";

TEST(npm_settings_are_expanded)
{
    AUTO(seen_drop)
    struct seen seen = read_settings(LANGUAGE_JAVASCRIPT, span_of(npmrc), "TOKEN=a#b=");
    assert_setting(&seen, "registry", "https://main.test/npm/");
    assert_setting(&seen, "//main.test/npm/:_authToken", "a#b=");
    assert_setting(&seen, "//firm.test:4873/:_authToken", "${UNSET}${TOKEN}");
    assert_setting(&seen, "legacy-peer-deps", "true");
    assert_setting(&seen, "prefix", NULL);
    assert_setting(&seen, "ignore-scripts", NULL);
    assert_text(&seen.hosts, "main.test:443 firm.test:4873 ");

    AUTO(seen_drop)
    struct seen overruled =
        read_settings(LANGUAGE_JAVASCRIPT, span_of(npmrc), "NPM_CONFIG_REGISTRY=http://new.test");
    assert_text(&overruled.hosts, "new.test:80 firm.test:4873 ");
}

TEST(damaged_settings_still_give_json)
{
    uint64_t seed = 3;
    for (int round = 0; round < 200; round++) {
        struct span text = mutate(&seed, round % 2 ? npmrc : pip_conf);
        AUTO(seen_drop)
        struct seen seen =
            read_settings(round % 2 ? LANGUAGE_JAVASCRIPT : LANGUAGE_PYTHON, text, "TOKEN=t");
        free((char *)text.data);
    }
}

RUN_TESTS(cmocka_unit_test(usual_specs_pass), cmocka_unit_test(bad_specs_are_explained),
          cmocka_unit_test(pip_settings_follow_pips_order),
          cmocka_unit_test(npm_settings_are_expanded),
          cmocka_unit_test(damaged_settings_still_give_json))
