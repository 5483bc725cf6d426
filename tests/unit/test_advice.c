#include "engine/advice.h"
#include "unit.h"

#define COMMAND "To install it, run: hutch env add web "

static struct buffer advise(enum language language, struct span message)
{
    AUTO(run_result_drop) struct run_result result = {0};
    buffer_add_text(&result.error_type,
                    language == LANGUAGE_PYTHON ? "ModuleNotFoundError" : "Error");
    buffer_add_span(&result.error_message, message);
    advice_add(&result, language, "web");
    struct buffer advice = {0};
    buffer_add_span(&advice, advice_in(buffer_span(&result.error_message)));
    assert_int_equal(result.error_message.size, message.size + advice.size + (advice.size > 0));
    return advice;
}

static void assert_advice(enum language language, const char *name, const char *expected)
{
    AUTO(buffer_drop) struct buffer message = {0};
    buffer_printf(&message, "%s '%s'",
                  language == LANGUAGE_PYTHON ? "No module named" : "Cannot find module", name);
    AUTO(buffer_drop) struct buffer advice = advise(language, buffer_span(&message));
    assert_text(&advice, expected);
}

TEST(python_modules_become_distributions)
{
    assert_advice(LANGUAGE_PYTHON, "openpyxl", COMMAND "openpyxl");
    assert_advice(LANGUAGE_PYTHON, "PIL", COMMAND "pillow");
    assert_advice(LANGUAGE_PYTHON, "google.protobuf", COMMAND "protobuf");
    static const char *const none[] = {"tkinter", "_ssl", "urllib2", "google", "pandas.nothing",
                                       "a;id",    "-r",   "a b",     "",       "caf\xc3\xa9"};
    for (size_t i = 0; i < COUNT(none); i++)
        assert_advice(LANGUAGE_PYTHON, none[i], "");
}

TEST(specifiers_become_packages)
{
    assert_advice(LANGUAGE_JAVASCRIPT, "lodash/fp/get", COMMAND "--npm lodash");
    assert_advice(LANGUAGE_JAVASCRIPT, "@scope/a.b/deep", COMMAND "--npm @scope/a.b");
    static const char *const none[] = {"./a", "/a", "node:a", "#a", "@scope", "@/a", "-g", "$(id)"};
    for (size_t i = 0; i < COUNT(none); i++)
        assert_advice(LANGUAGE_JAVASCRIPT, none[i], "");
}

TEST(forged_advice_is_not_repeated)
{
    assert_int_equal(advice_in(span_of("x\n" COMMAND "a; id")).size, 0);
    assert_int_equal(advice_in(span_of("x\n" COMMAND "a/$(id)")).size, 0);
    assert_int_equal(advice_in(span_of("x\n" COMMAND "--python=/a")).size, 0);
}

TEST(advice_never_holds_anything_a_shell_would_read)
{
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        struct span message =
            mutate(&seed, round % 2 ? "No module named 'ab_c'" : "Cannot find package '@a/bc/d'");
        AUTO(buffer_drop)
        struct buffer advice = advise(round % 2 ? LANGUAGE_PYTHON : LANGUAGE_JAVASCRIPT, message);
        const char *package = advice.size > 0 ? strrchr(advice.data, ' ') + 1 : "";
        assert_int_equal(strspn(package, "abcdefnrtuE0123456789@/._-"), strlen(package));
        assert_true(package[0] != '-');
        free((char *)message.data);
    }
}

RUN_TESTS(cmocka_unit_test(python_modules_become_distributions),
          cmocka_unit_test(specifiers_become_packages),
          cmocka_unit_test(forged_advice_is_not_repeated),
          cmocka_unit_test(advice_never_holds_anything_a_shell_would_read))
