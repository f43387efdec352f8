/* The floor of a `with` block: `with empty.region("x")`, which does nothing and makes no object. */
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

static PyObject* only_instance;

static PyObject* give_instance(PyObject* self, PyObject* const* arguments, Py_ssize_t count) {
    return Py_NewRef(only_instance);
}

static PyObject* give_none(PyObject* self, PyObject* const* arguments, Py_ssize_t count) { return Py_NewRef(Py_None); }

static PyMethodDef methods[] = {
    {"__enter__", (PyCFunction)give_instance, METH_FASTCALL, NULL},
    {"__exit__", (PyCFunction)give_none, METH_FASTCALL, NULL},
    {NULL},
};
static PyMethodDef functions[] = {{"region", (PyCFunction)give_instance, METH_FASTCALL, NULL}, {NULL}};
static PyType_Slot slots[] = {{Py_tp_methods, methods}, {0}};
static PyType_Spec spec = {"empty.Empty", sizeof(PyObject), 0, Py_TPFLAGS_DEFAULT, slots};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "empty", NULL, -1, functions};

PyMODINIT_FUNC PyInit_empty(void) {
    PyObject* type = PyType_FromSpec(&spec);
    only_instance = type ? PyObject_CallNoArgs(type) : NULL;
    return only_instance ? PyModule_Create(&module) : NULL;
}
