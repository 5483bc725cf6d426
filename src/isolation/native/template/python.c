/* The hutch_template extension module. It keeps to the stable ABI, so one build serves every
 * CPython. */
#define PY_SSIZE_T_CLEAN
#define Py_LIMITED_API 0x03080000
#include <Python.h>

#include "isolation/native/template/fork_server.h"
#include "isolation/native/template/orphan.h"

static PyObject *serve(UNUSED PyObject *module, PyObject *arguments)
{
    static const struct fork_method method = {.fork = fork};
    const char *modules = NULL;
    if (!PyArg_ParseTuple(arguments, "s", &modules))
        return NULL;
    bool rehearse = false;
    struct error err;
    /* Once for all forks, since no Python runs between them. */
    PyOS_BeforeFork();
    if (fork_server_run(&method, span_of(modules), &rehearse, &err) < 0) {
        PyOS_AfterFork_Parent();
        PyErr_SetString(PyExc_RuntimeError, err.text);
        return NULL;
    }
    PyOS_AfterFork_Child();
    return PyBool_FromLong(rehearse);
}

static PyObject *finish(UNUSED PyObject *module, PyObject *arguments)
{
    const char *frames = NULL;
    Py_ssize_t size = 0;
    int exit_code = 0;
    if (!PyArg_ParseTuple(arguments, "y#i", &frames, &size, &exit_code))
        return NULL;
    fork_finish((struct span){frames, (size_t)size}, exit_code);
}

static PyObject *fork_orphan(UNUSED PyObject *module, UNUSED PyObject *arguments)
{
    PyOS_BeforeFork();
    pid_t middle = orphan_fork();
    int cause = errno;
    if (middle == 0)
        PyOS_AfterFork_Child();
    else
        PyOS_AfterFork_Parent();
    errno = cause;
    return middle < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(middle);
}

PyMODINIT_FUNC PyInit_hutch_template(void);

PyMODINIT_FUNC PyInit_hutch_template(void)
{
    static PyMethodDef methods[] = {
        {"serve", serve, METH_VARARGS,
         "Fork on demand. Returns in each fork, whether it should rehearse."},
        {"finish", finish, METH_VARARGS, "Report the end of the run. Never returns."},
        {"fork_orphan", fork_orphan, METH_NOARGS, "Fork by way of a parent that exits at once."},
        {0},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "hutch_template",
                                     .m_size = -1, .m_methods = methods};
    return PyModule_Create(&definition);
}
